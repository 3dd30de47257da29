//! How many rows a budget affords for validation, choosing and the test. They are fixed before the first trial.

use rlsmith_base::{Error, text};
use rlsmith_engine::{Budget, RowCosts};
use serde::{Deserialize, Serialize};

use crate::jobs::{KEPT_BY_TRAINING, KEPT_FOR_TEST, TaskCheck};

/// The most of a budget for one validation, and for choosing and testing together.
const VALIDATION_SHARE: f64 = 0.02;
const CLOSING_SHARE: f64 = 0.45;
const MOST_VALIDATION_ROWS: usize = 200;
const FEWEST_VALIDATION_ROWS: usize = 16;
/// With fewer than this in all, the same rows validate and choose.
const FEWEST_TO_DIVIDE: usize = 40;
/// A test is cut down to fit a budget, but never below this.
const FEWEST_TEST_ROWS: usize = 50;
/// Beyond this, more rows are tested only where they cost little of a budget.
const USUAL_TEST_ROWS: usize = 1000;

/// Under a cap on tokens, there must be room for a prompt that makes a row cost this many times as much.
const GROWTH: f64 = 3.0;
/// A request is let through only if the most that it can cost is left, which is about this many rows' worth.
const ROWS_IN_RESERVE: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    pub validation_rows: usize,
    pub first_choosing_row: usize,
    pub choosing_rows: usize,
    pub test_rows: usize,
}

impl Sizes {
    pub fn costs(&self, check: &TaskCheck, baseline: f64) -> RowCosts {
        RowCosts {
            baseline,
            first_choosing_row: self.first_choosing_row,
            choosing_rows: self.choosing_rows,
            test_rows: self.test_rows,
            row_secs: check.row_secs,
            review_secs: self.test_rows as f64
                * (check.constants() as f64 * check.check_secs + 2.0 * check.second_secs),
        }
    }

    fn with(check: &TaskCheck, most_validated: usize, test_rows: usize) -> Self {
        let all = check.validation_rows;
        if all < FEWEST_TO_DIVIDE {
            let validation_rows = all.min(most_validated);
            return Self { validation_rows, first_choosing_row: 0, choosing_rows: all, test_rows };
        }
        let validation_rows = (all * 3 / 5).min(most_validated);
        Self {
            validation_rows,
            first_choosing_row: validation_rows,
            choosing_rows: (all - validation_rows).min(validation_rows),
            test_rows,
        }
    }

    /// The most that a row may cost with a new prompt, if validating, choosing and testing are to be paid for.
    pub fn most_row_tokens(&self, check: &TaskCheck, cap: u64) -> f64 {
        let of_original = (self.choosing_rows
            + self.test_rows * (1 + check.constants() * usize::from(check.original.source.url.is_none())))
            as f64
            * check.row_tokens;
        let closing = (KEPT_FOR_TEST * cap as f64 - of_original)
            / ((2 * self.choosing_rows + self.test_rows) as f64 + ROWS_IN_RESERVE);
        0.9 * closing
            .min((KEPT_BY_TRAINING - KEPT_FOR_TEST) * cap as f64 / (self.validation_rows as f64 + ROWS_IN_RESERVE))
    }

    pub fn new(check: &TaskCheck, budget: &Budget, cap: Option<u64>) -> Result<Self, Error> {
        let in_time = Self::in_time(check, budget)?;
        let Some(cap) = cap.filter(|_| check.row_tokens > 0.0) else { return Ok(in_time) };
        let shrunk = |percent: usize| {
            let rows = |rows: usize, fewest: usize| (rows * percent / 100).max(fewest.min(rows));
            Self::with(
                check,
                rows(in_time.validation_rows, FEWEST_VALIDATION_ROWS),
                rows(in_time.test_rows, FEWEST_TEST_ROWS),
            )
        };
        let fits = |sizes: &Self, cap: u64| sizes.most_row_tokens(check, cap) >= GROWTH * check.row_tokens;
        (0..=100).rev().map(shrunk).find(|sizes| fits(sizes, cap)).ok_or_else(|| {
            let enough = std::iter::successors(Some(1000), |cap: &u64| cap.checked_add(cap / 8))
                .find(|&cap| fits(&shrunk(0), cap));
            Error::Input(format!(
                "--llm-tokens is too small for a search and its test, at about {:.0} tokens a row; give at least {}",
                check.row_tokens,
                enough.unwrap_or(u64::MAX)
            ))
        })
    }

    fn in_time(check: &TaskCheck, budget: &Budget) -> Result<Self, Error> {
        let Some(limit) = budget.limits.secs else {
            return Ok(Self::with(check, MOST_VALIDATION_ROWS, check.test_rows.min(USUAL_TEST_ROWS)));
        };
        let closing_secs = |sizes: Self| sizes.costs(check, 0.0).secs(None) / budget.workers as f64;
        let smallest = Self::with(check, FEWEST_VALIDATION_ROWS, check.test_rows.min(FEWEST_TEST_ROWS));
        let minimum = closing_secs(smallest) / CLOSING_SHARE;
        if limit < minimum {
            // With a margin, since the next attempt will time the model anew.
            return Err(Error::Input(format!(
                "a budget of {} is too small: the test alone takes about {} here; give at least --budget {}",
                text::secs(limit),
                text::secs(closing_secs(smallest)),
                text::secs(1.5 * minimum + 2.0)
            )));
        }
        let affordable = (VALIDATION_SHARE * limit / check.row_secs) as usize;
        let most_validated = affordable.clamp(FEWEST_VALIDATION_ROWS, MOST_VALIDATION_ROWS);
        let fits = |rows: usize| {
            let share = if rows > USUAL_TEST_ROWS { CLOSING_SHARE / 3.0 } else { CLOSING_SHARE };
            closing_secs(Self::with(check, most_validated, rows)) <= share * limit
        };
        let test_rows = (smallest.test_rows..=check.test_rows).rev().find(|&rows| fits(rows));
        Ok(test_rows.map_or(smallest, |rows| Self::with(check, most_validated, rows)))
    }
}
