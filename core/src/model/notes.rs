//! A row's *notes*: what the next holder needs to find the sessions of a run that ended badly. Their
//! text is part of a stored format, described in `docs/formats.md`.

use std::fmt;

const PREFIX: &str = "w=";
pub(crate) const DIGEST_DIGITS: usize = 4;

/// Times are Unix milliseconds on the server's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Notes {
    pub route: Route,
    /// Digests of the holder's account and address, as the server sees them, and of the server.
    pub account: String,
    pub address: String,
    pub server: String,
    /// The holder's heartbeat timeout.
    pub timeout_seconds: u64,
    /// No later than the grant.
    pub since: u64,
    pub stage: Stage,
}

/// What may stand between the work and the server. A pooler makes both true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    /// A session may have passed to another client with the run's tag.
    pub tag_may_pass: bool,
    /// The work's sessions may come from another address than the holder's.
    pub has_any_address: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// With the sessions that were seen to be the work's, if it has been seen to connect.
    Running(Option<Seen>),
    /// The server has restarted or failed over, and the holder may work on until then.
    Ousted { until: u64 },
    /// The work has stopped, and only statements of it may be left.
    Ended(Watch),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Seen {
    pub at: u64,
    pub sessions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Watch {
    /// The statements that began by then are waited for.
    pub until: u64,
    /// How often `until` has been moved on, for suspects that went on to another statement.
    pub renewals: u64,
    /// `None` if the row has no room for them.
    pub suspects: Option<Vec<String>>,
}

impl Notes {
    pub fn has_ended(&self) -> bool {
        matches!(self.stage, Stage::Ended(_))
    }

    pub fn seen(&self) -> Option<&Seen> {
        if let Stage::Running(seen) = &self.stage { seen.as_ref() } else { None }
    }

    /// False if nothing more can be left out.
    pub fn shorten(&mut self) -> bool {
        match &mut self.stage {
            Stage::Running(Some(seen)) => seen.sessions.pop().is_some(),
            Stage::Ended(watch) => watch.suspects.take().is_some(),
            _ => false,
        }
    }

    pub fn parse(word: &str) -> Option<Self> {
        let fields = Vec::from_iter(word.strip_prefix(PREFIX)?.split(':'));
        let [origin, timeout, since, stage @ ..] = fields.as_slice() else { return None };
        let number = |text: &str| u64::from_str_radix(text, 16).ok();
        let since = number(since)?;
        let time = |offset: &str| since.checked_add(number(offset)?);
        let list = |ids: &str| ids.split_terminator(',').map(str::to_owned).collect();
        let stage = match *stage {
            [] => Stage::Running(None),
            ["s", at, ids] => Stage::Running(Some(Seen { at: time(at)?, sessions: list(ids) })),
            ["o", until] => Stage::Ousted { until: time(until)? },
            ["e", until, renewals, ids] => Stage::Ended(Watch {
                until: time(until)?,
                renewals: number(renewals)?,
                suspects: (ids != "-").then(|| list(ids)),
            }),
            _ => return None,
        };
        let (route, digests) = origin.split_at_checked(1)?;
        let (account, digests) = digests.split_at_checked(DIGEST_DIGITS)?;
        let (address, server) = digests.split_at_checked(DIGEST_DIGITS)?;
        Some(Self {
            route: Route::parse(route)?,
            account: account.to_owned(),
            address: address.to_owned(),
            server: server.to_owned(),
            timeout_seconds: number(timeout)?,
            since,
            stage,
        })
    }
}

impl Route {
    pub const POOLED: Self = Self { tag_may_pass: true, has_any_address: true };

    fn parse(letter: &str) -> Option<Self> {
        let (tag_may_pass, has_any_address) = ("cp".contains(letter), "ap".contains(letter));
        Some(Self { tag_may_pass, has_any_address }).filter(|route| route.letter() == letter)
    }

    fn letter(self) -> &'static str {
        match (self.tag_may_pass, self.has_any_address) {
            (false, false) => "d",
            (true, false) => "c",
            (false, true) => "a",
            (true, true) => "p",
        }
    }
}

impl fmt::Display for Notes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { route, account, address, server, timeout_seconds, since, stage } = self;
        let route = route.letter();
        write!(f, "{PREFIX}{route}{account}{address}{server}:{timeout_seconds:x}:{since:x}")?;
        let offset = |time: &u64| time.saturating_sub(*since);
        match stage {
            Stage::Running(Some(Seen { at, sessions })) if !sessions.is_empty() => {
                write!(f, ":s:{:x}:{}", offset(at), sessions.join(","))
            }
            Stage::Running(_) => Ok(()),
            Stage::Ousted { until } => write!(f, ":o:{:x}", offset(until)),
            Stage::Ended(Watch { until, renewals, suspects }) => {
                let ids = suspects.as_ref().map_or("-".to_owned(), |ids| ids.join(","));
                write!(f, ":e:{:x}:{renewals:x}:{ids}", offset(until))
            }
        }
    }
}
