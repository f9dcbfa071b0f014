//! Every order in which things can happen to the keeper, in a world that knows the truth.

use std::collections::HashSet;
use std::time::Duration;

use super::machine::{Action, Event, Facts, Machine};
use super::protocol::Ending;
use crate::process::family::{Family, Keepers};
use crate::process::group::Presence;

const TIMEOUT: Duration = Duration::from_secs(12);
/// The time that a lapse leaves, and the step in which time passes.
const LAST_THIRD: Duration = Duration::from_secs(4);
const TICK: Duration = Duration::from_secs(2);
const MOST_TICKS: u32 = 6;

fn led_by(leader: i32) -> Family {
    Family { leader, reaper: 0 }
}

/// What ends the processes of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Nature {
    Polite,
    Stubborn,
    /// It dies of KILL, and nothing can tell its zombie from a live process.
    Hidden,
    OutOfReach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Lock {
    NotHeld,
    Held,
    Overdue,
    Lapsed { at: Duration },
    Gone,
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Call {
    Acquire,
    Release,
    Close,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World {
    machine: Machine,
    nature: Nature,
    now: Duration,
    lock: Lock,
    call: Option<Call>,
    /// The check's group and COMMAND's, by index.
    groups: Vec<Presence>,
    has_supervisor: bool,
    has_succeeded: bool,
    has_exited: bool,
}

impl World {
    fn new(nature: Nature) -> Self {
        Self {
            machine: Machine::new(TIMEOUT),
            nature,
            now: Duration::ZERO,
            lock: Lock::NotHeld,
            call: None,
            groups: Vec::new(),
            has_supervisor: true,
            has_succeeded: false,
            has_exited: false,
        }
    }

    fn facts(&self) -> Facts {
        let (is_lost, safe_for) = match self.lock {
            Lock::NotHeld | Lock::Released => (false, None),
            Lock::Held | Lock::Overdue => (false, Some(TIMEOUT)),
            Lock::Lapsed { at } => (true, Some((at + LAST_THIRD).saturating_sub(self.now))),
            Lock::Gone => (true, Some(Duration::ZERO)),
        };
        Facts { now: self.now, is_lost, is_overdue: self.lock == Lock::Overdue, safe_for }
    }

    fn is_work_alive(&self) -> bool {
        self.groups.iter().any(|group| matches!(group, Presence::Led | Presence::Leaderless))
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = self.clone();
        change(&mut next);
        next
    }

    /// Gives the machine an event, carries out its actions, and checks the promises.
    fn tell(&mut self, event: Event) {
        let facts = self.facts();
        let actions = self.machine.step(event.clone(), facts);
        let answers = actions.iter().filter(|action| matches!(action, Action::Answer(_))).count();
        assert_eq!(answers, usize::from(event == Event::Check), "{event:?} in {self:?}");
        for action in actions {
            self.perform(action, &event);
        }
        let is_past_half = facts.is_lost && facts.safe_for <= Some(LAST_THIRD / 2);
        if is_past_half && self.nature != Nature::OutOfReach {
            assert!(!self.is_work_alive(), "the work outlives the lock: {event:?} in {self:?}");
        }
    }

    fn perform(&mut self, action: Action, event: &Event) {
        match action {
            Action::StartWait => self.call = Some(Call::Acquire),
            Action::StopWait => self.call = None,
            Action::Admit => {
                assert_eq!(self.lock, Lock::Held, "a program starts without the lock: {self:?}");
                self.groups.push(Presence::Led);
            }
            Action::Term(group) => self.signal(group, false),
            Action::Kill(group, _) => self.signal(group, true),
            Action::Release(ending) => {
                self.has_succeeded = ending == Ending::Succeeded;
                let was_told_so = *event == Event::Release(Ending::Succeeded);
                assert!(
                    !self.has_succeeded || (was_told_so && self.lock == Lock::Held),
                    "{self:?}"
                );
                assert!(self.has_succeeded || !self.is_work_alive(), "released too soon: {self:?}");
                assert!(!matches!(self.lock, Lock::NotHeld | Lock::Released), "{self:?}");
                self.lock = Lock::Released;
                self.call = Some(Call::Release);
            }
            Action::Close => {
                assert!(matches!(self.lock, Lock::NotHeld | Lock::Released), "{self:?}");
                let may_be_left = self.has_succeeded || self.nature == Nature::OutOfReach;
                assert!(may_be_left || !self.is_work_alive(), "work is left: {self:?}");
                self.call = Some(Call::Close);
            }
            Action::Exit => self.has_exited = true,
            Action::ReportIdle => assert!(!self.groups.contains(&Presence::Led), "{self:?}"),
            Action::ReportLoss => assert!(self.facts().is_lost, "{self:?}"),
            Action::ReportOverdue => assert_eq!(self.lock, Lock::Overdue, "{self:?}"),
            Action::Answer(_) | Action::WarnOfSurvivor => {}
        }
    }

    fn signal(&mut self, group: Family, is_kill: bool) {
        assert!(!self.has_succeeded, "the leftovers of a success were signalled: {self:?}");
        let presence = &mut self.groups[group.leader as usize];
        *presence = match self.nature {
            _ if *presence == Presence::Gone => Presence::Gone,
            Nature::Polite => Presence::Gone,
            Nature::Stubborn if is_kill => Presence::Gone,
            Nature::Hidden if is_kill => Presence::Unknown,
            _ => *presence,
        };
    }

    fn tick(&mut self) {
        self.now += TICK;
        let due = self.machine.next_look().expect("the keeper has nothing to wait for");
        assert!(due <= self.now, "the keeper sleeps too long: {self:?}");
        let look = |&group: &Family| (group, self.groups[group.leader as usize]);
        self.tell(Event::Looked(self.machine.families().iter().map(look).collect()));
    }

    fn answer(&mut self, call: Call, is_bad: bool) {
        self.call = None;
        let event = match call {
            Call::Acquire if is_bad => Event::WaitFailed,
            Call::Acquire => {
                self.lock = Lock::Held;
                Event::Granted
            }
            Call::Release => {
                self.has_succeeded &= !is_bad;
                Event::Released { was_lost: is_bad }
            }
            Call::Close => Event::Closed,
        };
        self.tell(event);
    }

    fn lose_supervisor(&mut self) {
        self.has_supervisor = false;
        self.tell(Event::SupervisorGone);
    }

    /// The supervisor may say anything at any time, which is more than a real one does.
    fn orders(&self) -> Vec<Event> {
        let mut orders = vec![Event::Acquire, Event::Pause, Event::Check];
        orders.extend([Ending::Succeeded, Ending::Failed].map(Event::Release));
        if self.groups.len() < 2 {
            orders.push(Event::Admit(led_by(self.groups.len() as i32)));
        }
        orders
    }

    fn successors(&self) -> Vec<Self> {
        let mut all = Vec::new();
        if self.has_supervisor {
            all.extend(self.orders().into_iter().map(|order| self.with(|world| world.tell(order))));
            all.push(self.with(Self::lose_supervisor));
        }
        if let Some(call) = self.call {
            all.extend([false, true].map(|is_bad| self.with(|world| world.answer(call, is_bad))));
        }
        let losses = match self.lock {
            Lock::Held => vec![Lock::Overdue, Lock::Lapsed { at: self.now }, Lock::Gone],
            Lock::Overdue => vec![Lock::Lapsed { at: self.now }, Lock::Gone],
            Lock::Lapsed { .. } => vec![Lock::Gone],
            _ => Vec::new(),
        };
        for lock in losses {
            let lost = self.with(|world| world.lock = lock);
            // An order can be what first brings the loss to light.
            for event in self.orders().into_iter().chain([Event::Lost]) {
                all.push(lost.with(|world| world.tell(event)));
            }
        }
        for (index, presence) in self.groups.iter().enumerate() {
            let next = match presence {
                Presence::Led => Presence::Leaderless,
                Presence::Leaderless => Presence::Gone,
                _ => continue,
            };
            all.push(self.with(|world| world.groups[index] = next));
        }
        if self.machine.next_look().is_some() && self.now < TICK * MOST_TICKS {
            all.push(self.with(Self::tick));
        }
        all
    }

    /// Left alone, the keeper ends. Only a process out of its reach keeps it, and then the lock.
    fn assert_it_winds_up(mut self) {
        if self.has_supervisor {
            self.lose_supervisor();
        }
        for _ in 0..12 {
            match self.call {
                _ if self.has_exited => return,
                Some(call) => self.answer(call, false),
                None => self.tick(),
            }
        }
        let is_kept = self.lock != Lock::Released && self.is_work_alive();
        assert!(self.nature == Nature::OutOfReach && is_kept, "it never ends: {self:?}");
    }
}

#[test]
fn no_interleaving_breaks_a_promise() {
    for nature in [Nature::Polite, Nature::Stubborn, Nature::Hidden, Nature::OutOfReach] {
        let (mut seen, mut queue) = (HashSet::new(), vec![World::new(nature)]);
        while let Some(world) = queue.pop() {
            if !world.has_exited && seen.insert(world.clone()) {
                queue.extend(world.successors());
                world.assert_it_winds_up();
            }
        }
        assert!(seen.len() > 1000, "only {} states were reached", seen.len());
    }
}

fn running(nature: Nature) -> World {
    let mut world = World::new(nature);
    world.tell(Event::Acquire);
    world.answer(Call::Acquire, false);
    world.tell(Event::Admit(led_by(0)));
    world
}

#[test]
fn a_lapse_and_a_failure_ask_first_and_a_lock_that_is_gone_does_not() {
    let group = led_by(0);
    for (lock, event, first) in [
        (Lock::Lapsed { at: Duration::ZERO }, Event::Lost, Action::Term(group)),
        (Lock::Held, Event::Release(Ending::Failed), Action::Term(group)),
        (Lock::Overdue, Event::Lost, Action::Term(group)),
        (Lock::Gone, Event::Lost, Action::Kill(group, Keepers::Spared)),
        (Lock::Held, Event::SupervisorGone, Action::Kill(group, Keepers::Spared)),
    ] {
        let mut world = running(Nature::Stubborn).with(|world| world.lock = lock);
        assert_eq!(world.machine.step(event, world.facts()).last(), Some(&first));
    }
}

#[test]
fn a_stopped_supervisor_keeps_the_lock_only_while_its_program_runs() {
    let mut world = running(Nature::Stubborn);
    (0..100).for_each(|_| world.tick());
    assert_eq!(world.lock, Lock::Held);
    world.groups[0] = Presence::Leaderless;
    let ended = world.now;
    while world.is_work_alive() {
        world.tick();
    }
    assert!(world.now - ended <= TIMEOUT);
}
