//! Reads and writes the file of an export.

use std::{
    fs::{File, OpenOptions},
    io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use shardmap::engine::export::{Frame, HEADER, Item, Unreadable, check_header};

pub struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    /// Of the next frame.
    pub offset: u64,
    pub keys: u64,
}

pub struct Writer {
    path: PathBuf,
    file: BufWriter<File>,
    offset: u64,
}

impl Reader {
    /// Reads it all once, so that nothing is imported from a file that is not whole.
    pub fn open(path: &Path) -> Result<Self> {
        let check = || {
            ensure!(path.metadata()?.is_file(), "it must be a regular file, as it is read twice");
            let file = BufReader::new(File::open(path)?);
            let mut reader = Self { path: path.into(), file, offset: HEADER.len() as u64, keys: 0 };
            let mut header = [0; HEADER.len()];
            reader.fill(&mut header)?;
            check_header(&header)?;
            loop {
                match reader.frame()? {
                    Frame::Item(_) => reader.keys += 1,
                    Frame::End(keys) => {
                        let is_last = reader.file.read(&mut [0])? == 0;
                        ensure!(is_last && keys == reader.keys, Unreadable::Damaged(reader.offset));
                        return Ok(reader);
                    }
                }
            }
        };
        check().with_context(|| format!("cannot import {}", path.display()))
    }

    /// Changes if the file does.
    pub fn identity(&self) -> Result<String> {
        let (path, metadata) = (self.path.display(), self.file.get_ref().metadata()?);
        Ok(format!("{path} {} {:?}", metadata.len(), metadata.modified()?))
    }

    pub fn seek(&mut self, offset: Option<u64>) -> Result<()> {
        self.offset = self.file.seek(SeekFrom::Start(offset.unwrap_or(HEADER.len() as u64)))?;
        Ok(())
    }

    /// It stays at the end once it is there.
    pub fn next(&mut self) -> Result<Option<Item>> {
        let offset = self.offset;
        match self.frame().with_context(|| format!("cannot read {}", self.path.display()))? {
            Frame::Item(item) => Ok(Some(item)),
            Frame::End(_) => self.seek(Some(offset)).map(|()| None),
        }
    }

    fn frame(&mut self) -> Result<Frame> {
        let (offset, mut first) = (self.offset, [0; 4]);
        self.fill(&mut first)?;
        let mut rest = vec![0; Frame::rest_after(first, offset)?];
        self.fill(&mut rest)?;
        self.offset += (first.len() + rest.len()) as u64;
        Ok(Frame::decode(rest.into(), offset)?)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.file.read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => anyhow!("it was cut short after {} keys", self.keys),
            _ => error.into(),
        })
    }
}

impl Writer {
    /// Keeps the first `offset` bytes of the file, or else begins a new one.
    pub fn open(path: &Path, offset: u64) -> Result<Self> {
        let open = || {
            let mut options = OpenOptions::new();
            let mut file =
                options.write(true).create(true).truncate(false).mode(0o600).open(path)?;
            file.try_lock().context("another export is writing it")?;
            ensure!(file.metadata()?.len() >= offset, "it has shrunk; start over with --restart");
            file.set_len(offset)?;
            file.seek(SeekFrom::End(0))?;
            if offset == 0 {
                file.write_all(HEADER)?;
            }
            let offset = file.stream_position()?;
            Ok(Self { path: path.into(), file: BufWriter::new(file), offset })
        };
        open().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn write(&mut self, frame: &Frame) -> Result<()> {
        let bytes = frame.encode(self.offset);
        self.offset += bytes.len() as u64;
        self.file.write_all(&bytes).with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Returns how many bytes are now sure to be on the disk.
    pub fn sync(&mut self) -> Result<u64> {
        let synced = self.file.flush().and_then(|()| self.file.get_ref().sync_all());
        synced.with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(self.offset)
    }
}
