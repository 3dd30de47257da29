//! Logs as their file has them, before they are cut into episodes.

use rlsmith_env::Spaces;

/// No array may hold more, and no file more rows.
pub(crate) const MAX_NUMBERS: usize = 500_000_000;
pub(crate) const MAX_ROWS: usize = 20_000_000;

/// Turns the bytes of one number into its value.
pub(crate) type Decoder = fn(&[u8]) -> f64;

pub(crate) enum Values {
    Numbers(Vec<f64>),
    /// With the size of one. They stay in their own type, which may be an eighth as large.
    Bytes(Vec<u8>, usize, Decoder),
}

pub(crate) struct Array {
    pub rows: usize,
    /// Of one row.
    pub shape: Vec<usize>,
    pub is_column_major: bool,
    pub values: Values,
}

impl Array {
    pub fn width(&self) -> usize {
        self.shape.iter().product()
    }

    #[inline]
    pub fn get(&self, row: usize, column: usize) -> f64 {
        let index = if self.is_column_major { column * self.rows + row } else { row * self.width() + column };
        match &self.values {
            Values::Numbers(numbers) => numbers[index],
            Values::Bytes(bytes, size, decode) => decode(&bytes[index * size..][..*size]),
        }
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = f64> + Clone {
        (0..self.width()).map(move |column| self.get(row, column))
    }

    /// Anything beyond the largest f32 is an infinity to the networks.
    pub fn is_sound(&self, row: usize) -> bool {
        self.row(row).all(|value| value.abs() <= f64::from(f32::MAX) / 2.0)
    }
}

/// How a row follows the one before it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Link {
    Follows,
    AfterGap,
    StartsEpisode,
}

/// A row for each step. A missing value is NaN.
pub(crate) struct Raw {
    pub observations: Array,
    pub actions: Array,
    pub next_observations: Option<Array>,
    pub rewards: Option<Array>,
    pub terminated: Option<Array>,
    pub truncated: Option<Array>,
    pub seeds: Option<Array>,
    /// For each row, where the file itself shows that.
    pub links: Vec<Link>,
    /// For each row, the number that a person would look for. Without them rows count from 0, as in NumPy.
    pub numbers: Vec<usize>,
    pub names: Vec<String>,
    pub spaces: Option<Spaces>,
    pub notes: Vec<String>,
}

impl Raw {
    pub fn place(&self, row: usize) -> String {
        format!("row {}", self.numbers.get(row).unwrap_or(&row))
    }
}
