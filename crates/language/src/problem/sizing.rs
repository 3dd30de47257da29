//! How many rows a budget affords for validation, choosing and the test. They are fixed before the first trial.

use rlsmith_base::{Error, text};
use rlsmith_engine::{Budget, RowCosts};
use serde::{Deserialize, Serialize};

use crate::jobs::TaskCheck;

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

    pub fn new(check: &TaskCheck, budget: &Budget) -> Result<Self, Error> {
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
