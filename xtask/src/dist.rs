//! Builds a release for this machine's system and processor, in `target/dist`.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::fetch::{from_conda_forge, from_pypi, get};
use crate::{cargo, cargo_at, jar, licences, output_of, path_with, run, target_folder};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const OLDEST_GLIBC: &str = "2.17";
const RUST: &[&str] = &["rust=1.96", "rust-src"];
/// Zig compiles and links the C code, against musl or any version of glibc.
const ZIG: &[&str] = &["cargo-zigbuild==0.24.1", "ziglang==0.17.1"];

const MATURIN: &[&str] = &["maturin==1.17.3"];
/// What `pyproject.toml` has maturin install beside the package.
const WHEEL_DATA: &str = "python/build/data";

const COMPLETIONS: [(&str, &str); 3] =
    [("bash", "dblock.bash"), ("zsh", "_dblock"), ("fish", "dblock.fish")];

/// Root's `tar` restores owners, and would give the binary to whoever has the builder's number there.
const OWNED_BY_ROOT: [&str; 3] = if cfg!(target_os = "macos") {
    ["--uid=0", "--gid=0", "--numeric-owner"]
} else {
    ["--owner=0", "--group=0", "--numeric-owner"]
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Build {
    Static,
    Gnu,
    MacOs,
}

pub fn build() -> Result<()> {
    let builds: &[Build] = match OS {
        "linux" => &[Build::Static, Build::Gnu],
        "macos" => &[Build::MacOs],
        _ => bail!("the command runs only on Linux and macOS"),
    };
    jar::require_tools()?;
    let dist = target_folder()?.join("dist");
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    let mut files = Vec::new();
    for build in builds {
        let name = build.name();
        build.lay_out(&dist.join(&name))?;
        let archive = format!("dblock-{VERSION}-{name}.tar.gz");
        let mut tar = Command::new("tar");
        // Without the variable, macOS adds a hidden file for each one.
        tar.env("COPYFILE_DISABLE", "1");
        tar.args(OWNED_BY_ROOT);
        run(tar.args(["-czf", &archive, &name]).current_dir(&dist))?;
        files.extend([format!("{name}/dblock"), archive]);
    }
    files.extend(add_jar(&dist)?);
    files.push(if OS == "macos" { Build::MacOs } else { Build::Gnu }.add_wheel(&dist)?);
    let sums: &[&str] = if OS == "macos" { &["shasum", "-a256"] } else { &["sha256sum"] };
    let sums = output_of(Command::new(sums[0]).args(&sums[1..]).args(files).current_dir(&dist))?;
    fs::write(dist.join("SHA256SUMS"), &sums)?;
    println!("In {}:\n{sums}", dist.display());
    Ok(())
}

fn add_jar(dist: &Path) -> Result<[String; 2]> {
    jar::maven("liquibase", ["--quiet", "package"])?;
    let [jar, pom] = ["jar", "pom"].map(|kind| format!("dblock-liquibase-{VERSION}.{kind}"));
    fs::copy(Path::new("liquibase/target").join(&jar), dist.join(&jar))?;
    fs::copy("liquibase/pom.xml", dist.join(&pom))?;
    Ok([jar, pom])
}

impl Build {
    fn name(self) -> String {
        match self {
            Self::Static => format!("{ARCH}-linux-static"),
            Self::Gnu => format!("{ARCH}-linux-gnu"),
            Self::MacOs => format!("{ARCH}-macos"),
        }
    }

    fn target(self) -> String {
        match self {
            Self::Static => format!("{ARCH}-unknown-linux-musl"),
            Self::Gnu => format!("{ARCH}-unknown-linux-gnu"),
            Self::MacOs => format!("{ARCH}-apple-darwin"),
        }
    }

    fn packages(self) -> &'static [&'static str] {
        match self {
            // It could not load Oracle Client.
            Self::Static => &[
                "--package=dblock-cli",
                "--no-default-features",
                "--features=postgres,mysql,mssql,sqlite",
            ],
            Self::Gnu | Self::MacOs => &["--package=dblock-cli"],
        }
    }

    fn lay_out(self, folder: &Path) -> Result<()> {
        let dblock = folder.join("dblock");
        fs::create_dir_all(folder.join("completions"))?;
        fs::copy(self.compile()?, &dblock)?;
        fs::write(folder.join("dblock.1"), output_of(Command::new(&dblock).arg("man"))?)?;
        for (shell, file) in COMPLETIONS {
            let script = output_of(Command::new(&dblock).args(["completions", shell]))?;
            fs::write(folder.join("completions").join(file), script)?;
        }
        for file in ["LICENSE-APACHE", "LICENSE-MIT"] {
            fs::copy(file, folder.join(file))?;
        }
        Ok(fs::write(folder.join("THIRD-PARTY.txt"), self.notices()?)?)
    }

    /// The Python package, with the command that has been laid out. Gives the wheel's name.
    fn add_wheel(self, dist: &Path) -> Result<String> {
        let (data, target) = (Path::new(WHEEL_DATA), self.target());
        let (scripts, documents) = (data.join("scripts"), data.join("data/share/doc/dblock"));
        fs::create_dir_all(&scripts)?;
        fs::create_dir_all(&documents)?;
        fs::copy(dist.join(self.name()).join("dblock"), scripts.join("dblock"))?;
        let both = ["--package=dblock-cli", "--package=dblock-python", "--target", &target];
        fs::write(documents.join("THIRD-PARTY.txt"), licences::of_crates(&both)?)?;

        let maturin = get("maturin", from_pypi, MATURIN)?.join("bin/maturin");
        let mut build = if self == Self::MacOs { cargo_at(maturin) } else { with_zig(&maturin)? };
        build.args(["build", "--release", "--target", &target, "--out"]).arg(dist);
        if self != Self::MacOs {
            let glibc = OLDEST_GLIBC.replace('.', "_");
            build.args(["--zig", &format!("--compatibility=manylinux_{glibc}")]);
        }
        run(build.env("CARGO_TARGET_DIR", target_folder()?.join("dist-build")))?;
        fs::remove_dir_all(data)?;
        let mut names =
            fs::read_dir(dist)?.flatten().map(|it| it.file_name().display().to_string());
        names.find(|name| name.ends_with(".whl")).context("maturin has written no wheel")
    }

    fn compile(self) -> Result<PathBuf> {
        let (mut command, target) = match self {
            Self::Static => (cargo_with_zig()?, self.target()),
            Self::Gnu => (cargo_with_zig()?, format!("{}.{OLDEST_GLIBC}", self.target())),
            Self::MacOs => (cargo(), self.target()),
        };
        let folder = target_folder()?.join("dist-build");
        command.env("CARGO_TARGET_DIR", &folder).args(["rustc", "--locked", "--release"]);
        command.args(["--bin=dblock", "--target", &target]).args(self.packages());
        if self == Self::Static {
            // conda-forge has no standard library for musl. So it is built from its source, and
            // the C runtime that would have come with it is Zig's.
            command.env("RUSTC_BOOTSTRAP", "1");
            command.args(["-Zbuild-std", "--", "-Clink-self-contained=no"]);
        }
        run(&mut command)?;
        Ok(folder.join(self.target()).join("release/dblock"))
    }

    fn notices(self) -> Result<String> {
        let target = self.target();
        let mut notices = licences::of_crates(&[self.packages(), &["--target", &target]].concat())?;
        if self == Self::Static {
            let script = "import ziglang; print(ziglang.__path__[0])";
            let zig = output_of(Command::new(zig()?.join("python")).args(["-c", script]))?;
            let text = fs::read_to_string(Path::new(zig.trim()).join("lib/libc/musl/COPYRIGHT"))?;
            notices += &licences::section("musl", &text);
        }
        Ok(notices)
    }
}

fn zig() -> Result<PathBuf> {
    Ok(get("zig", from_pypi, ZIG)?.join("bin"))
}

fn cargo_with_zig() -> Result<Command> {
    with_zig(&zig()?.join("cargo-zigbuild"))
}

/// A program that calls cargo, with the release's compilers.
fn with_zig(program: &Path) -> Result<Command> {
    let rust = get("release-rust", from_conda_forge, RUST)?.join("bin");
    let mut command = cargo_at(program);
    command.env("CARGO", rust.join("cargo")).env("PATH", path_with([rust, zig()?])?);
    Ok(command)
}
