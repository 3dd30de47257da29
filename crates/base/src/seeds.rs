//! The three disjoint sets of episode seeds.

use serde::{Deserialize, Serialize};

/// What an episode is played for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Training,
    /// Seen by the search.
    Validation,
    /// Played only after the winner is chosen.
    Test,
}

impl Role {
    /// All seeds fit a signed 32-bit integer, which is all that some simulators take.
    fn seed_range(self) -> std::ops::Range<u64> {
        match self {
            Self::Test => 100_000_000..500_000_000,
            Self::Validation => 500_000_000..1_000_000_000,
            Self::Training => 1_000_000_000..2_000_000_000,
        }
    }
}

/// Consecutive seeds within one role's set, from a place that `stream` picks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seeds {
    role: Role,
    next: u64,
}

impl Seeds {
    pub fn new(role: Role, stream: u64) -> Self {
        Self { role, next: mix(stream, role as u64) >> 1 }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// The same stream, `episodes` further on.
    pub fn skip(self, episodes: u64) -> Self {
        Self { next: self.next.wrapping_add(episodes), ..self }
    }

    pub fn draw(&mut self) -> u64 {
        let range = self.role.seed_range();
        *self = self.skip(1);
        range.start + self.next % (range.end - range.start)
    }
}

/// Derives an unrelated seed from two numbers, with SplitMix64's finaliser.
pub fn mix(seed: u64, salt: u64) -> u64 {
    let scramble = |mut z: u64| {
        z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    };
    scramble(scramble(seed.wrapping_add(0x9e37_79b9_7f4a_7c15)).wrapping_add(salt))
}

/// The weight that lies at `place`, from 0 to 1, when all are laid end to end.
pub fn weighted_index(mut weights: impl Iterator<Item = f64> + Clone, place: f64) -> usize {
    let mut left = place * weights.clone().sum::<f64>();
    let is_reached = |weight: f64| {
        left -= weight;
        left < 0.0
    };
    weights.position(is_reached).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_share_no_seed_and_all_fit_32_bits() {
        let ranges = [Role::Training, Role::Validation, Role::Test].map(Role::seed_range);
        for (index, range) in ranges.iter().enumerate() {
            assert!(!range.is_empty() && i32::try_from(range.end).is_ok());
            for other in &ranges[..index] {
                assert!(range.end <= other.start || other.end <= range.start, "{range:?} overlaps {other:?}");
            }
        }
    }

    #[test]
    fn draws_wrap_round_within_their_role() {
        for role in [Role::Training, Role::Validation, Role::Test] {
            let range = role.seed_range();
            let mut seeds = Seeds { role, next: range.end - range.start - 2 };
            assert_eq!([seeds.draw(), seeds.draw()], [range.end - 1, range.start]);
        }
    }
}
