//! Takes plotly.js out of its crate, which otherwise hands it over only together with 2 MB of MathJax.

fn main() {
    let scripts = plotly::Plot::offline_js_sources();
    let first = scripts.split_once("</script>").and_then(|(first, _)| first.split_once('>'));
    let (_, library) = first.filter(|(_, code)| code.contains("plotly.js v")).expect("plotly.js is the first script");
    let folder = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    std::fs::write(folder.join("plotly.js"), library).expect("the build folder is writable");
    println!("cargo::rerun-if-changed=build.rs");
}
