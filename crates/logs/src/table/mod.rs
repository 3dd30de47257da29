//! Logs with a row for each step, in CSV or Parquet.

mod header;
mod rows;
mod times;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use parquet::file::reader::SerializedFileReader;
use parquet::record::Field;
use rlsmith_base::config::decode_text;

use self::header::Layout;
use self::rows::Rows;
use crate::array::Raw;
use crate::spec::Columns;

/// A header may come after a title and some notes, within this many lines and bytes.
const HEADER_LINES: usize = 50;
const HEADER_BYTES: u64 = 1 << 20;
const MAX_FILE_BYTES: u64 = 20 << 30;

fn unreadable(error: impl std::fmt::Display) -> String {
    format!("cannot read it: {error}")
}

fn open(path: &Path) -> Result<impl Read, String> {
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > MAX_FILE_BYTES {
        return Err("it is over 20 GiB; keep a sample of the episodes".into());
    }
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
}

fn csv_reader<R: Read>(text: R, separator: u8, line_end: u8) -> csv::Reader<R> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).terminator(csv::Terminator::Any(line_end)).has_headers(false).flexible(true);
    builder.from_reader(text)
}

/// The first line that has the wanted columns: where it ends, its number, the separator, and the layout.
fn find_header(head: &[u8], line_end: u8, columns: &Columns) -> Result<(usize, usize, u8, Layout), String> {
    let mut likeliest = (0, "it is empty; export it again".to_owned());
    let mut end = 0;
    for (index, line) in head.split_inclusive(|&byte| byte == line_end).take(HEADER_LINES).enumerate() {
        end += line.len();
        for separator in *b",;\t|" {
            let cells = csv_reader(line, separator, line_end).byte_records().flatten().next().unwrap_or_default();
            let names: Vec<String> =
                cells.iter().map(|cell| decode_text(cell).trim().trim_matches('"').into()).collect();
            let words = names.iter().filter(|name| name.starts_with(char::is_alphabetic)).count() + 1;
            match Layout::of(names, columns) {
                Ok(layout) => return Ok((end, index + 1, separator, layout)),
                Err(problem) if words > likeliest.0 && !cells.is_empty() => likeliest = (words, problem),
                Err(_) => {}
            }
        }
    }
    Err(likeliest.1)
}

pub(crate) fn read_csv(path: &Path, columns: &Columns) -> Result<Raw, String> {
    let mut file = open(path)?;
    let mut head = Vec::new();
    file.by_ref().take(HEADER_BYTES).read_to_end(&mut head).map_err(unreadable)?;
    let line_end = if head.contains(&b'\n') { b'\n' } else { b'\r' };
    let (end, header_line, separator, layout) = find_header(&head, line_end, columns)?;
    let mut rows = Rows::new(layout);
    let last = [line_end];
    let mut reader = csv_reader(head[end..].chain(file).chain(&last[..]), separator, line_end);
    let mut record = csv::ByteRecord::new();
    while reader.read_byte_record(&mut record).map_err(unreadable)? {
        let position = reader.position();
        let number = header_line + if line_end == b'\n' { position.line() - 1 } else { position.record() } as usize;
        let cells: Vec<_> = record.iter().map(String::from_utf8_lossy).collect();
        if cells.iter().skip(rows.width()).any(|cell| !cell.trim().is_empty()) {
            return Err(format!(
                "row {number} has {} cells, and the header has {}; if numbers have decimal commas, export with `;` \
                 between cells",
                cells.len(),
                rows.width()
            ));
        }
        rows.add(number, &cells)?;
    }
    rows.finish()
}

/// A list becomes a cell for each of its items.
fn push_cells(name: String, field: &Field, cells: &mut Vec<(String, String)>) {
    let text = match field {
        Field::ListInternal(list) => {
            let items = list.elements().iter().enumerate();
            return items.for_each(|(index, item)| push_cells(format!("{name}_{index}"), item, cells));
        }
        Field::Null => String::new(),
        Field::Str(text) => text.clone(),
        Field::Float(value) => f64::from(*value).to_string(),
        Field::Double(value) => value.to_string(),
        Field::TimestampMillis(time) | Field::TimestampMicros(time) => time.to_string(),
        other => other.to_string(),
    };
    cells.push((name, text));
}

pub(crate) fn read_parquet(path: &Path, columns: &Columns) -> Result<Raw, String> {
    let damaged =
        |error: &dyn std::fmt::Display| format!("cannot read it as Parquet ({error}); save it again, or as CSV");
    let read = || {
        let mut table: Option<Rows> = None;
        let reader =
            SerializedFileReader::new(File::open(path).map_err(unreadable)?).map_err(|error| damaged(&error))?;
        for (index, row) in reader.into_iter().enumerate() {
            let mut cells = Vec::new();
            for (name, field) in row.map_err(|error| damaged(&error))?.get_column_iter() {
                push_cells(name.clone(), field, &mut cells);
            }
            let (names, cells): (Vec<String>, Vec<String>) = cells.into_iter().unzip();
            let rows = match &mut table {
                Some(rows) => rows,
                None => table.insert(Rows::new(Layout::of(names, columns)?)),
            };
            if cells.len() != rows.width() {
                return Err(format!(
                    "row {} has a list of another length than the first row's; make them equal",
                    index + 1
                ));
            }
            rows.add(index + 1, &cells)?;
        }
        table.ok_or("it has no rows; export it again")?.finish()
    };
    // The library panics on some damaged files.
    std::panic::catch_unwind(read).unwrap_or_else(|_| Err(damaged(&"it is damaged")))
}
