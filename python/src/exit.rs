//! Gives back the locks that are still held when the interpreter has stopped. Python's own `atexit`
//! would be too soon: daemon threads and later handlers may still work under them.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use dblock::adapter::fork::PerProcess;
use dblock::{Guard, Locker};
use tokio::sync::RwLock;
use tokio::task::JoinSet;

/// After that the end of the process frees the session locks, as a kill would.
const TIME_TO_RELEASE: Duration = Duration::from_secs(5);

/// It has a guard from the grant until the release.
pub type Slot = RwLock<Option<Guard>>;

type Slots = Arc<Mutex<Vec<(Weak<Slot>, Locker)>>>;

static SLOTS: PerProcess<Slots> = PerProcess::empty();

/// An empty slot, which the exit will see to.
pub fn new_slot(locker: &Locker) -> Arc<Slot> {
    let Ok(slots) = SLOTS.get_or_make(|| Ok::<_, Infallible>(Slots::default()));
    let (mut slots, slot) = (slots.lock().unwrap_or_else(PoisonError::into_inner), Arc::default());
    if slots.len() == slots.capacity() {
        slots.retain(|(slot, _)| slot.strong_count() > 0);
    }
    slots.push((Arc::downgrade(&slot), locker.clone()));
    slot
}

#[expect(unsafe_code, reason = "only the C API has a hook that runs after every Python thread")]
pub fn register() {
    // SAFETY: the module is being imported, so the GIL is held. The hook uses nothing of Python.
    unsafe { pyo3::ffi::Py_AtExit(Some(release_all)) };
}

extern "C" fn release_all() {
    let Some(slots) = SLOTS.get() else { return };
    let slots = std::mem::take(&mut *slots.lock().unwrap_or_else(PoisonError::into_inner));
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_time().build() else {
        return;
    };
    runtime.block_on(async {
        let releases = JoinSet::from_iter(slots.into_iter().map(|(slot, locker)| async move {
            if let Some(slot) = slot.upgrade()
                && let Some(guard) = slot.write().await.take()
            {
                let _ = guard.abort().await;
            }
            locker.close().await;
        }));
        let _ = tokio::time::timeout(TIME_TO_RELEASE, releases.join_all()).await;
    });
}
