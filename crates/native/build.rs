fn main() {
    println!("cargo::rerun-if-changed=src/fmu/logger.c");
    cc::Build::new().file("src/fmu/logger.c").compile("rlsmith_fmi2_logger");
}
