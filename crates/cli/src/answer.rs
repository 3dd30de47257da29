//! What a command prints, and the status it exits with.

pub struct Answer {
    pub text: String,
    pub status: u8,
}

impl From<String> for Answer {
    fn from(text: String) -> Self {
        Self { text, status: 0 }
    }
}
