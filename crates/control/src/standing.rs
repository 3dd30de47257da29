//! How a test came out against the user's controller and limits.

use rlsmith_base::Error;
use rlsmith_base::text::{counted, scores};
use rlsmith_engine::{Conclusion, Direction, Merge};
use rlsmith_env::formula::Limit;
use rlsmith_search::statistics::Estimate;
use serde::{Deserialize, Serialize};

use crate::jobs::Played;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LimitResult {
    pub limit: String,
    #[serde(flatten)]
    pub estimate: Estimate,
    /// Whether the whole interval is on the right side.
    pub holds: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ruling {
    Better,
    Worse,
    #[serde(rename = "too close to tell")]
    TooClose,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Standing {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Estimate>,
    /// The policy's score less the baseline's, seed by seed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gain: Option<Estimate>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Ruling>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<LimitResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub baseline_limits: Vec<LimitResult>,
}

/// What a reader must be told first.
pub struct Lead {
    pub headline: &'static str,
    pub text: String,
    pub is_good: bool,
}

impl LimitResult {
    pub(crate) fn all(played: &Played) -> Vec<Self> {
        let result = |(limit, figures): (Limit, Vec<f64>)| {
            let estimate = match figures[..] {
                [only] if played.distinct == Some(1) => Estimate::exact(only),
                _ => Estimate::of(&figures),
            };
            let holds = [estimate.ci_low, estimate.ci_high].into_iter().all(|end| limit.overshoot(end) <= 0.0);
            Self { limit: limit.text, estimate, holds }
        };
        played.measures.figures().map(result).collect()
    }

    fn is_broken(&self) -> bool {
        Limit::parse(&self.limit).is_ok_and(|limit| limit.overshoot(self.estimate.mean) > 0.0)
    }

    fn is_clearly_broken(&self) -> bool {
        let ends = [self.estimate.ci_low, self.estimate.ci_high];
        Limit::parse(&self.limit).is_ok_and(|limit| ends.iter().all(|&end| limit.overshoot(end) > 0.0))
    }

    pub fn in_words(&self) -> String {
        let [mean, low, high] = self.estimate.in_digits();
        let state = match (self.holds, self.is_broken()) {
            (true, _) => "holds",
            (_, true) => "is broken",
            _ => "is not shown to hold",
        };
        let episodes = counted(self.estimate.episodes, "episode");
        format!("{} {state}, at {mean} (95% interval {low} to {high}, {episodes})", self.limit)
    }
}

impl Standing {
    pub(crate) fn of(played: &Played, baseline: Option<&Played>) -> Result<Self, Error> {
        let gain = baseline.map(|baseline| Merge::gain(played, baseline));
        let ruling = |gain| match Conclusion::of_gain(&gain, Direction::Maximise) {
            Conclusion::Better => Ruling::Better,
            Conclusion::Worse => Ruling::Worse,
            _ => Ruling::TooClose,
        };
        Ok(Self {
            baseline: baseline.map(Played::estimate).transpose()?,
            gain,
            verdict: gain.map(ruling),
            limits: LimitResult::all(played),
            baseline_limits: baseline.map(LimitResult::all).unwrap_or_default(),
        })
    }

    pub(crate) fn keeps_limits(&self) -> bool {
        self.limits.iter().all(|limit| limit.holds)
    }

    /// Whether it should not be used, whatever its score.
    pub(crate) fn breaks_limits(&self) -> bool {
        self.limits.iter().any(LimitResult::is_broken)
    }

    /// Whether it keeps limits that the baseline breaks, which may be worth a lower score.
    fn is_safer(&self) -> bool {
        self.keeps_limits() && self.baseline_limits.iter().any(LimitResult::is_clearly_broken)
    }

    fn gain_in_words(&self) -> Option<String> {
        let (gain, baseline) = self.gain.zip(self.baseline)?;
        let [size, low, high] = gain.in_digits();
        let [other, _] = scores([baseline.mean, baseline.mean + gain.mean]);
        let verdict = match self.verdict? {
            Ruling::Better => "better",
            Ruling::Worse => "worse",
            Ruling::TooClose => "too close to tell",
        };
        Some(format!(
            "On the same seeds the policy gains {size} (95% interval {low} to {high}) over your controller's {other}, which is {verdict}."
        ))
    }

    /// Each as a sentence.
    pub(crate) fn reservations(&self) -> Vec<String> {
        let limits =
            self.limits.iter().filter(|limit| !limit.holds).map(|own| format!("The limit {}.", own.in_words()));
        limits.chain(self.gain_in_words().filter(|_| self.verdict != Some(Ruling::Better))).collect()
    }

    /// `None` where there is no baseline and any limits hold.
    pub fn lead(&self, has_reservations: bool) -> Option<Lead> {
        let headline = match self.verdict {
            _ if self.breaks_limits() => "The policy breaks your limits",
            _ if !self.keeps_limits() => "The policy is not shown to keep your limits",
            None => return None,
            Some(Ruling::Better) if has_reservations => "The policy beats your controller, with reservations",
            Some(Ruling::Better) => "The policy beats your controller",
            Some(_) if self.is_safer() => "The policy does not beat your controller, but keeps limits that it breaks",
            Some(Ruling::Worse) => "Nothing beat your controller, so keep it",
            Some(Ruling::TooClose) => "Nothing clearly beat your controller: it is too close to tell",
        };
        let mut sentences = self.reservations();
        let is_better = self.verdict == Some(Ruling::Better);
        sentences.extend(self.gain_in_words().filter(|_| is_better));
        Some(Lead { headline, text: sentences.join(" "), is_good: is_better && self.keeps_limits() })
    }

    /// Its rows in a summary.
    pub fn limits_in_words(&self) -> impl Iterator<Item = (&'static str, String)> {
        let own = self.limits.iter().map(|limit| ("limit", limit.in_words()));
        own.chain(self.baseline_limits.iter().map(|limit| ("for the baseline", limit.in_words())))
    }
}
