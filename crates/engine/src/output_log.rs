//! A process's output: the end of it in memory, for error messages, and a bounded amount on disk.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// A log this long replaces the one before it, `NAME.log.1`.
const MAX_LOG_BYTES: u64 = 1 << 19;
const TAIL_BYTES: usize = 8192;
const TAIL_LINES: usize = 30;

pub struct OutputLog {
    tail: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl OutputLog {
    pub fn follow(mut output: impl Read + Send + 'static, path: Option<PathBuf>) -> Self {
        let tail = Arc::<Mutex<Vec<u8>>>::default();
        let shared = tail.clone();
        let reader = std::thread::spawn(move || {
            let mut chunk = vec![0; 1 << 16];
            let mut file = None;
            while let Ok(len @ 1..) = output.read(&mut chunk) {
                if let Ok(mut tail) = shared.lock() {
                    tail.extend_from_slice(&chunk[len.saturating_sub(TAIL_BYTES)..len]);
                    let excess = tail.len().saturating_sub(TAIL_BYTES);
                    tail.drain(..excess);
                }
                // A log that cannot be written must not stop the run.
                file = path.as_deref().and_then(|path| append(file.take(), path, &chunk[..len]).ok());
                if len < chunk.len() / 8 {
                    // Waking for every line of a chatty simulator would cost more than its steps.
                    std::thread::sleep(Duration::from_millis(2));
                }
            }
        });
        Self { tail, reader }
    }

    /// For a message about a process that has ended: its last lines, if it had any.
    pub fn ending(&self) -> String {
        let started = Instant::now();
        while !self.reader.is_finished() && started.elapsed() < Duration::from_millis(200) {
            std::thread::sleep(Duration::from_millis(2));
        }
        let text = self.tail.lock().map(|tail| String::from_utf8_lossy(&tail).into_owned()).unwrap_or_default();
        let is_news = |line: &&str| !line.trim().is_empty() && !line.starts_with("Extension modules:");
        let lines: Vec<&str> = text.lines().filter(is_news).collect();
        let printable = |line: &str| line.chars().filter(|c| !c.is_control()).take(300).collect::<String>();
        if lines.is_empty() {
            return String::new();
        }
        let mut ending = ". Its output ended:".to_owned();
        for line in &lines[lines.len().saturating_sub(TAIL_LINES)..] {
            ending += &format!("\n    {}", printable(line));
        }
        ending
    }
}

fn append(file: Option<File>, path: &Path, bytes: &[u8]) -> std::io::Result<File> {
    let open = || File::options().create(true).append(true).open(path);
    let mut file = file.map_or_else(open, Ok)?;
    if file.metadata()?.len() >= MAX_LOG_BYTES {
        drop(file);
        std::fs::rename(path, path.with_extension("log.1"))?;
        file = open()?;
    }
    file.write_all(bytes).map(|()| file)
}
