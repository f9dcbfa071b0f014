//! What a fork does to dblock. The child has none of its threads, and a copy of each of its
//! descriptors. It must not use them, which would free the parent's locks, nor keep them open, which
//! would make those locks outlast the parent.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};

use tokio::runtime::Handle;

/// How many forks lie between the first process and this one.
static GENERATION: AtomicU64 = AtomicU64::new(0);
/// A fork takes this for writing.
static GATE: RwLock<()> = RwLock::new(());
static OWN: Mutex<Own> = Mutex::new(Own { descriptors: Vec::new(), lock_thread: None });

thread_local! {
    static IS_POSTPONING: Cell<bool> = const { Cell::new(false) };
}

/// What this process has, and a child must not.
struct Own {
    descriptors: Vec<Descriptor>,
    lock_thread: Option<Handle>,
}

/// A number, and the device and inode that it led to. The number may since have passed to another file.
type Descriptor = (i32, Option<(i128, i128)>);

#[cfg(unix)]
fn descriptor(open: std::os::fd::BorrowedFd<'_>) -> Descriptor {
    let file = nix::sys::stat::fstat(open).ok().map(|it| (it.st_dev.into(), it.st_ino.into()));
    (std::os::fd::AsRawFd::as_raw_fd(&open), file)
}

fn own() -> MutexGuard<'static, Own> {
    OWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `job` while no thread forks, so that no child finds it half done. It must be brief.
pub fn postponed<T>(job: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_POSTPONING.set(self.0);
        }
    }
    watch();
    let outer = Restore(IS_POSTPONING.replace(true));
    // A second read would wait behind a fork that waits for the first.
    let _gate = (!outer.0).then(|| GATE.read());
    job()
}

/// From now on a fork comes only between two steps of this runtime's tasks.
pub(crate) fn pause_at_fork(runtime: Handle) {
    own().lock_thread = Some(runtime);
}

/// While this lasts, a forked child closes its copy of a descriptor. Drop it before the descriptor.
pub struct Private(Descriptor);

impl Private {
    /// On dblock's thread, no fork comes between opening the descriptor and this, unless an `await` does.
    #[cfg(unix)]
    pub fn new(open: &impl std::os::fd::AsFd) -> Self {
        watch();
        let descriptor = descriptor(open.as_fd());
        own().descriptors.push(descriptor);
        Self(descriptor)
    }

    /// This system does not fork.
    #[cfg(not(unix))]
    pub fn new<T>(_: &T) -> Self {
        Self((-1, None))
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        let descriptors = &mut own().descriptors;
        if let Some(index) = descriptors.iter().position(|&it| it == self.0) {
            descriptors.swap_remove(index);
        }
    }
}

/// A value that only the process which made it can reach. A forked child does not even drop it.
pub struct OfProcess<T> {
    value: Option<T>,
    generation: u64,
}

impl<T> OfProcess<T> {
    /// Makes `value` this process's.
    pub fn new(value: T) -> Self {
        watch();
        Self { value: Some(value), generation: GENERATION.load(Ordering::Relaxed) }
    }

    fn is_ours(&self) -> bool {
        self.generation == GENERATION.load(Ordering::Relaxed)
    }

    /// `None` in a forked child.
    pub fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.is_ours())
    }

    /// `None` in a forked child.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        if self.is_ours() { self.value.as_mut() } else { None }
    }
}

impl<T> Drop for OfProcess<T> {
    fn drop(&mut self) {
        if !self.is_ours() {
            std::mem::forget(self.value.take());
        }
    }
}

/// A value that each process makes for itself, when it first needs it.
pub struct PerProcess<T>(Mutex<Option<OfProcess<T>>>);

impl<T: Clone> PerProcess<T> {
    /// One that no process has made yet.
    pub const fn empty() -> Self {
        Self(Mutex::new(None))
    }

    /// This process's value, if it has made one.
    pub fn get(&self) -> Option<T> {
        self.get_or_make(|| Err(())).ok()
    }

    /// This process's value.
    pub fn get_or_make<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        postponed(|| {
            let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(value) = slot.as_ref().and_then(OfProcess::get) {
                return Ok(value.clone());
            }
            let value = make()?;
            *slot = Some(OfProcess::new(value.clone()));
            Ok(value)
        })
    }
}

#[cfg(not(unix))]
fn watch() {}

#[cfg(unix)]
use self::handlers::watch;

#[cfg(unix)]
mod handlers {
    use std::cell::RefCell;
    use std::os::fd::BorrowedFd;
    use std::sync::atomic::Ordering;
    use std::sync::{MutexGuard, Once, PoisonError, RwLockWriteGuard, mpsc};
    use std::time::Duration;

    use super::{GATE, GENERATION, Own, descriptor, own};

    /// The thread answers at once, unless it is starved, or is itself the one that forks.
    const TIME_TO_PAUSE: Duration = Duration::from_secs(1);

    /// What the forking thread holds from before the fork until after it.
    struct Standstill {
        own: MutexGuard<'static, Own>,
        _gate: RwLockWriteGuard<'static, ()>,
        pause: Option<mpsc::Sender<()>>,
    }

    thread_local! {
        static STANDSTILL: RefCell<Option<Standstill>> = const { RefCell::new(None) };
    }

    #[expect(unsafe_code, reason = "only the C library tells of a fork")]
    pub(super) fn watch() {
        static WATCH: Once = Once::new();
        // SAFETY: the handlers are plain functions. The child's waits for no other thread.
        WATCH.call_once(|| unsafe {
            nix::libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
        });
    }

    extern "C" fn before() {
        let _ = STANDSTILL.try_with(|standstill| {
            let gate = GATE.write().unwrap_or_else(PoisonError::into_inner);
            let pause = pause_lock_thread();
            standstill.replace(Some(Standstill { own: own(), _gate: gate, pause }));
        });
    }

    /// It then holds no mutex that the child might need. It goes on when the sender is dropped.
    fn pause_lock_thread() -> Option<mpsc::Sender<()>> {
        let runtime = own().lock_thread.clone()?;
        let ((paused, is_paused), (resume, may_resume)) = (mpsc::channel(), mpsc::channel());
        runtime.spawn(async move {
            let _ = paused.send(());
            let _ = may_resume.recv();
        });
        let _ = is_paused.recv_timeout(TIME_TO_PAUSE);
        Some(resume)
    }

    extern "C" fn in_parent() {
        let _ = STANDSTILL.try_with(RefCell::take);
    }

    #[expect(unsafe_code, reason = "the descriptors belong to threads that the child lacks")]
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
        let Ok(Some(mut standstill)) = STANDSTILL.try_with(RefCell::take) else { return };
        for listed in standstill.own.descriptors.drain(..) {
            // SAFETY: it is only looked at, which fails if it is closed, and there is no other thread.
            if descriptor(unsafe { BorrowedFd::borrow_raw(listed.0) }) == listed {
                let _ = nix::unistd::close(listed.0);
            }
        }
        std::mem::forget((standstill.own.lock_thread.take(), standstill.pause.take()));
    }
}
