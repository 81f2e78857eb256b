//! What no format has room for. It travels under reserved names: as reward structures that come last, or as a
//! member, comment or column in the formats that have no rewards. Other tools need not understand it.

/// A reduced chain's number of original states in each state.
pub const LUMPED_STATES: &str = "ctmc_lumped_states";
const REWARD_NUMBERS: &str = "ctmc_reward_numbers";

/// The kind of number that goes with each of several initial states.
#[derive(Clone, Copy, PartialEq)]
pub enum Share {
    Probability,
    /// How many initial states it stands for.
    Count,
}

impl Share {
    pub const ALL: [Self; 2] = [Self::Probability, Self::Count];

    pub fn name(self) -> &'static str {
        match self {
            Self::Probability => "ctmc_initial_probability",
            Self::Count => "ctmc_initial_count",
        }
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|share| share.name().as_bytes().eq_ignore_ascii_case(name))
    }

    /// What comes before it in a comment.
    pub fn words(self) -> &'static str {
        match self {
            Self::Probability => "with probability",
            Self::Count => "with count",
        }
    }
}

/// The name of an empty structure which says what numbers the others had before a reduction left some out.
pub fn name_for_numbers(numbers: &[usize]) -> String {
    numbers.iter().fold(REWARD_NUMBERS.into(), |name, number| format!("{name}_{number}"))
}

/// Undoes `name_for_numbers`.
pub fn numbers_in(name: &str) -> Option<Vec<usize>> {
    let numbers = name.strip_prefix(REWARD_NUMBERS)?.strip_prefix('_')?.split('_');
    numbers.map(|number| number.parse().ok()).collect()
}

pub fn is_reserved(name: &str) -> bool {
    name == LUMPED_STATES || Share::named(name.as_bytes()).is_some() || numbers_in(name).is_some()
}
