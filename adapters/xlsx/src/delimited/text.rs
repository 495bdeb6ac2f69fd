//! A file's bytes as text, a stretch at a time.

use std::io::{Read, Seek};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Decoder, DecoderResult, Encoding};
use landfall_core::{Error, Result};

use crate::{leading, unreadable};

const STRETCH: usize = 1 << 18;

pub(super) struct Text<R> {
    file: R,
    decoder: Decoder,
    buffer: String,
    start: usize,
    /// Whether [`Text::rest`] runs to the end of the file.
    pub is_all: bool,
}

/// What the bytes most likely are, judged by up to a megabyte from the first that is not ASCII.
fn detect(file: &mut (impl Read + Seek)) -> std::io::Result<&'static Encoding> {
    let (mut detector, mut bytes, mut telling) = (EncodingDetector::new(Iso2022JpDetection::Deny), vec![0; STRETCH], 0);
    while telling < 1 << 20 {
        let count = file.read(&mut bytes)?;
        if detector.feed(&bytes[..count], count == 0) {
            telling += count;
        }
        if count == 0 {
            break;
        }
    }
    file.rewind()?;
    Ok(detector.guess(None, Utf8Detection::Allow))
}

impl<R: Read + Seek> Text<R> {
    pub(super) fn open(mut file: R, named: Option<&'static Encoding>) -> Result<Self> {
        let marked = Encoding::for_bom(&leading(&mut file, 3)?).map(|(encoding, _)| encoding);
        let encoding = marked.or(named).map_or_else(|| detect(&mut file), Ok).map_err(unreadable)?;
        Ok(Self { file, decoder: encoding.new_decoder(), buffer: String::new(), start: 0, is_all: false })
    }

    pub(super) fn encoding(&self) -> &'static Encoding {
        self.decoder.encoding()
    }

    pub(super) fn rest(&self) -> &str {
        &self.buffer[self.start..]
    }

    pub(super) fn consume(&mut self, bytes: usize) {
        self.start += bytes;
    }

    /// Makes [`Text::rest`], which starts on `line`, at least twice as long.
    pub(super) fn read_more(&mut self, line: u64) -> Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        let wanted = STRETCH.max(self.buffer.len());
        let mut bytes = Vec::with_capacity(wanted);
        self.file.by_ref().take(wanted as u64).read_to_end(&mut bytes).map_err(unreadable)?;
        self.is_all = bytes.len() < wanted;
        self.buffer.reserve(self.decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or(0));
        match self.decoder.decode_to_string_without_replacement(&bytes, &mut self.buffer, self.is_all).0 {
            DecoderResult::InputEmpty if self.is_all && self.buffer.ends_with("\0\0\0\0") => {
                Err(Error::input("it ends in zeros, so it is damaged or is still being written"))
            }
            DecoderResult::InputEmpty => Ok(()),
            _ => {
                let (line, name) = (line + self.buffer.matches('\n').count() as u64, self.encoding().name());
                Err(Error::input(format!("line {line} is not valid {name}; the file is damaged, or needs `encoding`")))
            }
        }
    }
}
