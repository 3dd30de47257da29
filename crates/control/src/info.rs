//! The numeric entries of info, over many episodes.

use rlsmith_base::text::{percent, score};
use rlsmith_env::InfoTally;
use serde::{Deserialize, Serialize};

use crate::jobs::Played;
use crate::spec::EnvSpec;

/// Parts of a name that mark something to be kept low.
const COST_WORDS: [&str; 8] = ["cost", "violat", "constraint", "colli", "crash", "unsafe", "hazard", "overload"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct InfoTotal {
    pub name: String,
    /// These two are means over episodes.
    pub total: f64,
    pub last: f64,
    /// The share of episodes whose total is not zero.
    pub share: f64,
    is_ever_negative: bool,
    goes_up_and_down: bool,
}

impl InfoTotal {
    pub fn of<'a>(episodes: impl ExactSizeIterator<Item = &'a [InfoTally]>) -> Vec<Self> {
        let weight = 1.0 / episodes.len() as f64;
        let mut all: Vec<Self> = Vec::new();
        for tally in episodes.flatten() {
            let place = all.iter().position(|own| own.name == tally.name).unwrap_or_else(|| {
                all.push(Self { name: tally.name.clone(), ..Self::default() });
                all.len() - 1
            });
            let own = &mut all[place];
            own.total += weight * tally.total;
            own.last += weight * tally.last;
            own.share += weight * f64::from(tally.total != 0.0);
            own.is_ever_negative |= tally.lowest < 0.0;
            own.goes_up_and_down |= tally.rose && tally.fell;
        }
        all.retain(|own| own.total.is_finite());
        for own in &mut all {
            own.share = (own.share * 1e9).round() / 1e9;
        }
        all
    }

    pub fn of_test(played: &Played) -> Vec<Self> {
        Self::of(played.measures.episodes.iter().map(|episode| &episode.info[..]))
    }

    /// An entry that the score or a limit already counts is the user's to weigh.
    fn is_unscored_cost(&self, env: &EnvSpec) -> bool {
        let name = self.name.to_lowercase();
        COST_WORDS.iter().any(|word| name.contains(word))
            && !self.is_ever_negative
            && !env.metric_keys().contains(&self.name)
            && !env.limited_keys().contains(&self.name)
    }

    fn remedy(&self) -> String {
        let penalised = format!("reward - 10 * info.{}", self.name);
        format!(
            "If it matters, bound it, as with --limit 'sum(info.{}) <= 1', or charge for it, as with --reward \
             '{penalised}' --metric 'sum({penalised})'",
            self.name
        )
    }

    /// For a policy that incurs it.
    pub fn cost_warning(&self, env: &EnvSpec) -> Option<String> {
        (self.is_unscored_cost(env) && self.total > 0.0).then(|| {
            format!(
                "info.{} looks like a cost that the score leaves out, and the policy incurs it in {} of episodes, for a \
                 total of {} on average. {}",
                self.name,
                percent(self.share),
                score(self.total),
                self.remedy()
            )
        })
    }
}

pub(crate) fn cost_hints<'a>(totals: &'a [InfoTotal], env: &'a EnvSpec) -> impl Iterator<Item = String> {
    // Whoever has chosen a metric has already weighed the entries.
    totals.iter().filter(|own| env.metric.is_none() && own.is_unscored_cost(env)).map(|own| {
        format!(
            "info.{} looks like a cost, which training and the score ignore; random play totals {} in an episode. {}",
            own.name,
            score(own.total),
            own.remedy()
        )
    })
}

/// A bare metric takes an entry's last value, which suits a running total but not a figure of each step.
pub(crate) fn metric_warning(totals: &[InfoTotal], env: &EnvSpec) -> Option<String> {
    let key = env.bare_metric()?;
    totals.iter().any(|own| own.name == key && own.goes_up_and_down).then(|| {
        format!(
            "the metric info.{key} is not cumulative: it goes up and down, and only its last value counts. For the \
             whole episode write sum(info.{key}) or mean(info.{key}), and if the last is meant, last(info.{key})"
        )
    })
}
