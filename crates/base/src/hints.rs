//! Help for names that were mistyped.

/// " (did you mean `x`?)" for the nearest of `known`, or nothing if none is near.
pub fn did_you_mean<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let given: String = given.to_lowercase().chars().take(100).collect();
    // The first measure favours a shared start, and the second forgives swapped letters in short names.
    let likeness =
        |name: String| strsim::jaro_winkler(&given, &name).max(strsim::normalized_damerau_levenshtein(&given, &name));
    let scored = known.into_iter().map(|name| (likeness(name.to_lowercase()), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((similarity, name)) if similarity > 0.65 => format!(" (did you mean `{name}`?)"),
        _ => String::new(),
    }
}
