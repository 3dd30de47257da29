//! Records from JSONL, JSON, CSV and Parquet, each with the place where a person would look for it.

use std::path::Path;

use parquet::file::reader::SerializedFileReader;
use rlsmith_base::config::decode_text;
use serde_json::{Map, Value};

const MAX_BYTES: u64 = 512 << 20;
pub(super) const MAX_ROWS: usize = 1_000_000;
/// A header may come after a title and some notes.
const HEADER_LINES: usize = 30;

/// Such as "line 3", with what stands there.
pub(super) type Record = (String, Value);

pub(super) fn read(path: &Path) -> Result<Vec<Record>, String> {
    let unreadable = |error| format!("cannot read it: {error}");
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() || metadata.len() > MAX_BYTES {
        return Err("it is not a file of at most 512 MiB; keep a sample of its rows".into());
    }
    let text = || std::fs::read(path).map(|bytes| decode_text(&bytes)).map_err(unreadable);
    match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "jsonl" | "ndjson" | "json" => from_json(&text()?),
        "csv" | "tsv" => from_csv(&text()?),
        "parquet" => {
            // The library panics on some damaged files.
            let records = std::panic::catch_unwind(|| from_parquet(path)).unwrap_or(Err("it is damaged".into()));
            records.map_err(|error| format!("cannot read it as Parquet: {error}; save it again, or as JSONL"))
        }
        _ => Err("its format is not known; end its name with .jsonl, .json, .csv or .parquet".into()),
    }
}

pub(super) fn numbered(rows: Vec<Value>) -> Vec<Record> {
    rows.into_iter().enumerate().map(|(index, row)| (format!("row {}", index + 1), row)).collect()
}

/// One list of objects, or objects one after another. People give both either extension.
fn from_json(text: &str) -> Result<Vec<Record>, String> {
    let mut records = Vec::new();
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let mut line = 1;
    let mut counted = 0;
    while records.len() <= MAX_ROWS {
        let start = text.len() - text[stream.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        match stream.next() {
            None => break,
            Some(Ok(Value::Array(rows))) if records.is_empty() && text[stream.byte_offset()..].trim().is_empty() => {
                return Ok(numbered(rows));
            }
            Some(Ok(row)) => records.push((format!("line {line}"), row)),
            Some(Err(error)) => {
                let line = if text[start..].starts_with('[') { error.line() } else { line };
                let cause = error.to_string();
                let cause = cause.split(" at line").next().unwrap_or_default();
                return Err(format!("line {line} is not valid JSON ({cause}); correct or delete it"));
            }
        }
    }
    Ok(records)
}

fn csv_reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

/// The index of the first line with a cell `prompt`, and the separator that makes it one.
fn find_header(text: &str) -> Option<(usize, u8)> {
    let names_prompt = |line: &str, separator: u8| {
        let cells = csv_reader(line, separator).records().flatten().next().unwrap_or_default();
        cells.iter().any(|cell| cell.trim().trim_matches('"').eq_ignore_ascii_case("prompt"))
    };
    text.lines().take(HEADER_LINES).enumerate().find_map(|(index, line)| {
        b",;\t|".iter().find(|&&separator| names_prompt(line, separator)).map(|&separator| (index, separator))
    })
}

fn from_csv(text: &str) -> Result<Vec<Record>, String> {
    let (top, separator) = find_header(text).ok_or("it has no column `prompt`; name one so in its header")?;
    let body = text.splitn(top + 1, '\n').last().unwrap_or_default();
    let mut header: Vec<String> = Vec::new();
    let mut records = Vec::new();
    for cells in csv_reader(body, separator).records().take(MAX_ROWS + 2) {
        let cells = cells.map_err(|error| error.to_string())?;
        // A record's position is that of the empty lines before it.
        let (line, byte) = cells.position().map_or((1, 0), |start| (start.line() as usize, start.byte() as usize));
        let line = top + line + body[byte..].bytes().take_while(|&byte| byte == b'\n').count();
        if header.is_empty() {
            header = cells.iter().map(|name| name.trim().trim_matches('"').to_owned()).collect();
            if let Some(name) =
                (0..header.len()).find(|&at| !header[at].is_empty() && header[..at].contains(&header[at]))
            {
                return Err(format!("line {line} names the column `{}` twice; rename one", header[name]));
            }
            continue;
        }
        if cells.iter().all(|cell| cell.trim().is_empty()) || cells.iter().map(str::trim).eq(&header) {
            continue;
        }
        let named = header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if cells.iter().skip(named).any(|cell| !cell.trim().is_empty()) || cells.len() < named {
            return Err(format!(
                "line {line} has {} cells, and the header has {named}; put text that holds `{}` in double quotes, and \
                 close every quote",
                cells.len(),
                char::from(separator).escape_default()
            ));
        }
        let pairs = header.iter().zip(&cells).filter(|(name, _)| !name.is_empty());
        let row: Map<String, Value> = pairs.map(|(name, cell)| (name.clone(), cell.into())).collect();
        records.push((format!("line {line}"), row.into()));
    }
    Ok(records)
}

fn from_parquet(path: &Path) -> Result<Vec<Record>, Box<dyn std::error::Error>> {
    let mut rows = Vec::new();
    let mut bytes = 0;
    for row in SerializedFileReader::try_from(path)?.into_iter().take(MAX_ROWS + 1) {
        let row = row?.to_json_value();
        bytes += row.to_string().len() as u64;
        if bytes > MAX_BYTES {
            return Err("it unpacks to over 512 MiB".into());
        }
        rows.push(row);
    }
    Ok(numbered(rows))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use serde_json::json;

    use super::*;

    fn rows(records: Result<Vec<Record>, String>) -> Vec<Value> {
        records.unwrap().into_iter().map(|record| record.1).collect()
    }

    #[test]
    fn any_text_comes_back_from_a_table_however_it_was_saved() {
        let rng = &mut rlsmith_nn::Rng::seed_from_u64(0);
        let letters: Vec<char> = "ab ,;\t|\"\n=é".chars().collect();
        for round in 0..400 {
            let mut text = || (0..6).map(|_| letters[rng.random_range(0..letters.len())]).collect::<String>() + "x";
            let cells: Vec<[String; 2]> = (0..3).map(|_| [text(), text()]).collect();
            let title = ["", "Tickets; May\n\n", "sep=;\n"][round % 3].as_bytes().to_vec();
            let mut writer = csv::WriterBuilder::new().delimiter(b",;\t|"[round % 4]).from_writer(title);
            writer.write_record(["answer", "prompt"]).unwrap();
            for row in &cells {
                writer.write_record(row).unwrap();
                writer.write_record(["", ""]).unwrap();
            }
            let expected: Vec<Value> = cells.iter().map(|row| json!({"answer": row[0], "prompt": row[1]})).collect();
            assert_eq!(rows(from_csv(&decode_text(&writer.into_inner().unwrap()))), expected);
            assert_eq!(rows(from_json(&format!("{:#}", json!(expected)))), expected);
            assert_eq!(rows(from_json(&expected.iter().map(|row| format!("{row}\n\n")).collect::<String>())), expected);
        }
    }

    #[test]
    fn a_bad_row_is_named_by_its_line() {
        assert!(from_json("{\"a\": 1}\n\n{\"a\": \n{\"a\": 2}\n").unwrap_err().starts_with("line 3 "));
        assert!(from_json("[\n{\"a\": 1},\n{a}\n]").unwrap_err().starts_with("line 3 "));
        assert_eq!(from_json("\n{}\n\n{}").unwrap()[1].0, "line 4");
        assert!(from_csv("Title\nprompt,answer\n\"a\nb\",c\n\nd,e,f\n").unwrap_err().starts_with("line 6 has 3 cells"));
        assert!(from_csv("question,answer\na,b\n").unwrap_err().contains("no column `prompt`"));
    }

    #[test]
    fn no_text_makes_a_reader_panic() {
        let rng = &mut rlsmith_nn::Rng::seed_from_u64(1);
        let parts = ["prompt", "\n", ",", "\"", "[", "]", "{}", "{", " ", "é", "\u{a0}", "1", ";"];
        let mut accepted = 0;
        for _ in 0..5000 {
            let text: String = (0..rng.random_range(0..9)).map(|_| parts[rng.random_range(0..parts.len())]).collect();
            accepted += usize::from(from_csv(&text).is_ok()) + usize::from(from_json(&text).is_ok());
        }
        assert!((500..9500).contains(&accepted));
    }
}
