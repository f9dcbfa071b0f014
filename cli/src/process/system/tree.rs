//! Who descends from whom, as `/proc` tells it.

use std::collections::{HashMap, HashSet};
use std::fs;

use nix::unistd::{Pid, getpid};

#[derive(Default)]
pub struct Tree {
    /// Processes that were there before the roots, and so need no second look.
    elders: HashSet<i32>,
}

impl Tree {
    /// Children come before their parents.
    pub fn below(&mut self, roots: &[Pid]) -> Vec<Pid> {
        let starts = roots.iter().filter_map(|root| Some(parent_and_start(root.as_raw())?.1));
        let Some(first_start) = require_own_proc().and(starts.min()) else { return Vec::new() };
        let (mut children, mut elders) = (HashMap::<_, Vec<_>>::new(), HashSet::new());
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(|it| it.parse().ok()) else {
                continue;
            };
            if self.elders.contains(&pid) {
                elders.insert(pid);
            } else if let Some((parent, start)) = parent_and_start(pid) {
                elders.extend((start < first_start).then_some(pid));
                children.entry(Pid::from_raw(parent)).or_default().push(Pid::from_raw(pid));
            }
        }
        self.elders = elders;
        let (mut found, mut parents) = (Vec::new(), roots.to_vec());
        while let Some(parent) = parents.pop() {
            let children = children.remove(&parent).unwrap_or_default();
            parents.extend(&children);
            found.extend(children);
        }
        found.reverse();
        found
    }
}

/// `None` if `/proc` is missing, or is another namespace's.
pub fn require_own_proc() -> Option<()> {
    (fs::read_link("/proc/self").ok()?.to_str()?.parse() == Ok(getpid().as_raw())).then_some(())
}

/// It runs again and again for each descendant, so it parses only these two fields.
fn parent_and_start(pid: i32) -> Option<(i32, u64)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split(' ');
    Some((fields.nth(2)?.parse().ok()?, fields.nth(17)?.parse().ok()?))
}
