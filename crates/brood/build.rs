//! Sets the linker options that shrink the release binary.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        // Several crates instantiate the same serde and kube generics, and LLD folds the identical copies.
        println!("cargo::rustc-link-arg-bins=-Wl,--icf=all");
        // Packed relocations need glibc 2.36, which every supported distribution has.
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
