//! A file's bytes as text, a stretch at a time.

use std::io::{Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use landfall_core::{Error, Result};

use crate::{Input, encoding, unreadable};

const STRETCH: usize = 1 << 18;

pub(crate) struct Text {
    file: Box<dyn Input>,
    decoder: Decoder,
    buffer: String,
    start: usize,
    /// Whether [`Text::rest`] runs to the end of the file.
    pub is_all: bool,
}

impl Text {
    /// `named` is the encoding to use if the file is not UTF-8.
    pub(crate) fn open(mut file: Box<dyn Input>, named: Option<&'static Encoding>) -> Result<Self> {
        let encoding = encoding::of(&mut *file, named)?;
        Ok(Self { file, decoder: encoding.new_decoder(), buffer: String::new(), start: 0, is_all: false })
    }

    /// Some lines of a file that is taken to be UTF-8. Only at its start can they have a byte-order mark.
    pub(crate) fn of_utf8(bytes: Vec<u8>, is_start: bool) -> Self {
        let decoder =
            if is_start { UTF_8.new_decoder_with_bom_removal() } else { UTF_8.new_decoder_without_bom_handling() };
        Self { file: Box::new(Cursor::new(bytes)), decoder, buffer: String::new(), start: 0, is_all: false }
    }

    pub(crate) fn encoding(&self) -> &'static Encoding {
        self.decoder.encoding()
    }

    pub(crate) fn rest(&self) -> &str {
        &self.buffer[self.start..]
    }

    pub(crate) fn consume(&mut self, bytes: usize) {
        self.start += bytes;
    }

    pub(crate) fn rewound(mut self) -> Result<Self> {
        self.file.rewind().map_err(unreadable)?;
        Ok(Self {
            decoder: self.encoding().new_decoder(),
            file: self.file,
            buffer: String::new(),
            start: 0,
            is_all: false,
        })
    }

    pub(crate) fn read_all(mut self) -> Result<String> {
        while !self.is_all {
            self.read_more(1)?;
        }
        Ok(self.buffer)
    }

    /// Makes [`Text::rest`], which starts on `line`, at least twice as long.
    pub(crate) fn read_more(&mut self, line: u64) -> Result<()> {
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
            // Old DOS tools end a file with Ctrl-Z.
            DecoderResult::InputEmpty if self.is_all && self.buffer.ends_with('\u{1a}') => {
                self.buffer.pop();
                Ok(())
            }
            DecoderResult::InputEmpty => Ok(()),
            _ => {
                let (line, name) = (line + self.buffer.matches('\n').count() as u64, self.encoding().name());
                Err(Error::input(format!("line {line} is not valid {name}; the file is damaged, or needs `encoding`"))
                    .with_line(line))
            }
        }
    }
}
