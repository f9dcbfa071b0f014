//! The small files that a URL or a setting names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_TLS_FILE_BYTES: u64 = 10_000_000;

/// A small file's text, without a byte order mark, and with LF for every kind of line end.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    let bytes = read_bytes(path, max_bytes)?;
    Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n"))
}

/// A file of certificates or keys. Every public authority together comes to 0.2 MB.
pub fn read_tls_file(path: &str) -> io::Result<Vec<u8>> {
    read_bytes(Path::new(path), MAX_TLS_FILE_BYTES)
}

fn read_bytes(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(io::Error::other(format!("larger than {max_bytes} bytes")));
    }
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
