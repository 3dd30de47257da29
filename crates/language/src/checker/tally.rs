//! What a checker says of one reply, and how it has fared over many.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Grade {
    /// `None` if the checker declines to give one.
    pub score: Option<f64>,
    /// In words, for the model.
    pub feedback: String,
    /// A score for each step of the reply, or none at all.
    pub steps: Vec<f64>,
    /// The score of each of the checkers that were combined.
    pub parts: Vec<Option<f64>>,
    /// Whether it failed a gate.
    pub is_barred: bool,
    /// Why the checker itself failed.
    pub fault: Option<String>,
}

impl Grade {
    pub fn of(score: impl Into<f64>) -> Self {
        Self { score: Some(score.into()), ..Self::default() }
    }

    pub fn with(score: impl Into<f64>, feedback: impl Into<String>) -> Self {
        Self { feedback: feedback.into(), ..Self::of(score) }
    }

    pub fn of_fault(cause: String) -> Self {
        Self { fault: Some(cause), ..Self::default() }
    }
}

/// What a reply without a score gets: nothing, and no more than any other.
pub fn least<'a>(grades: impl IntoIterator<Item = &'a Grade>) -> f64 {
    grades.into_iter().filter_map(|grade| grade.score).fold(0.0, f64::min)
}

/// For a mean in which every reply counts.
pub fn values<'a>(grades: impl IntoIterator<Item = &'a Grade> + Clone) -> Vec<f64> {
    let least = least(grades.clone());
    grades.into_iter().map(|grade| grade.score.unwrap_or(least)).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checks {
    pub made: u64,
    /// It raised, crashed or ran out of time.
    pub failed: u64,
    /// It returned `None`.
    pub declined: u64,
    pub first_failure: Option<String>,
    pub highest: Option<f64>,
    pub secs: f64,
}

impl Checks {
    /// A reply that broke the checker or failed a gate gets the [`least`] score, so that neither ever pays. `which`
    /// describes a reply, given its index.
    pub fn settle(&mut self, grades: &mut [Grade], which: impl Fn(usize) -> String) {
        let least = least(&*grades);
        for (index, grade) in grades.iter_mut().enumerate() {
            if let Some(cause) = &grade.fault {
                self.failed += 1;
                self.first_failure.get_or_insert_with(|| format!("on {}: {cause}", which(index)));
            }
            if grade.fault.is_some() || grade.is_barred {
                grade.score = Some(least);
            }
            self.made += 1;
            self.declined += u64::from(grade.score.is_none());
            self.highest = grade.score.into_iter().chain(self.highest).reduce(f64::max);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.made += other.made;
        self.failed += other.failed;
        self.declined += other.declined;
        self.first_failure = self.first_failure.take().or(other.first_failure.clone());
        self.highest = self.highest.into_iter().chain(other.highest).reduce(f64::max);
        self.secs += other.secs;
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let Self { made, failed, declined, .. } = self;
        let mut warnings = Vec::new();
        if let Some(first) = &self.first_failure {
            warnings
                .push(format!("the checker failed on {failed} of {made} replies, which earned nothing. First {first}"));
        }
        if *declined > 0 {
            warnings.push(format!(
                "the checker gave no score to {declined} of {made} replies. Training left those out, and in scores they \
                 earn nothing"
            ));
        }
        warnings
    }
}
