//! Encrypted files, as DuckDB writes and reads them.
//!
//! Each page header, each page and the footer is a module: its length, a nonce, the bytes under
//! AES-GCM, and a tag. That is Parquet's modular encryption without its associated data, and with
//! the plain size in each page header. The Parquet crate cannot read such a file, and DuckDB 1.5.5
//! cannot read the standard kind once a column has several pages. So the modules are sealed and
//! opened here, around a reader and a writer that see plain Parquet.

use std::collections::BTreeMap;

use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataWriter};
use ring::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};

use crate::error::{Error, Result, bail, error};
use crate::format::files::FileKey;

pub const MAGIC: &[u8; 4] = b"PARE";
/// What precedes the footer's module: Thrift for "AES-GCM, with no further settings".
const CRYPTO_METADATA: &[u8] = &[0x1c, 0x1c, 0, 0, 0];
/// The bytes that sealing adds to a module.
const OVERHEAD: usize = 4 + NONCE_LEN + 16;

pub struct Cipher(LessSafeKey);

fn random<const N: usize>() -> Result<[u8; N]>
where
    [u8; N]: ring::rand::RandomlyConstructable,
{
    Ok(generate(&SystemRandom::new()).map_err(|_| error!(Unavailable, "the system gives no random numbers"))?.expose())
}

fn undecipherable() -> Error {
    error!(Corrupt, "it cannot be decrypted: the file is damaged, or its key in the catalog is wrong")
}

impl Cipher {
    pub fn new(key: &FileKey) -> Result<Self> {
        let bytes = key.bytes().unwrap_or_default();
        let key = UnboundKey::new(if bytes.len() == 32 { &AES_256_GCM } else { &AES_128_GCM }, &bytes);
        Ok(Self(LessSafeKey::new(
            key.map_err(|_| error!(Corrupt, "its key in the catalog is not 16 or 32 bytes in base64"))?,
        )))
    }

    /// With its key.
    pub fn random() -> Result<(Self, FileKey)> {
        let key = FileKey::new(&random::<16>()?);
        Ok((Self::new(&key)?, key))
    }

    pub fn seal(&self, plain: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let too_long = || error!(Invalid, "a page is too large to encrypt");
        let nonce = random::<NONCE_LEN>()?;
        out.extend(u32::try_from(plain.len() + OVERHEAD - 4).map_err(|_| too_long())?.to_le_bytes());
        out.extend(nonce);
        let start = out.len();
        out.extend(plain);
        let tag =
            self.0.seal_in_place_separate_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut out[start..]);
        out.extend(tag.map_err(|_| too_long())?.as_ref());
        Ok(())
    }

    /// Takes a module off `sealed`, and adds its plain bytes to `out`.
    pub fn open(&self, sealed: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
        let length = u32::from_le_bytes(sealed.split_off(..4)?.try_into().ok()?);
        let (nonce, body) = sealed.split_off(..length as usize)?.split_first_chunk()?;
        let start = out.len();
        out.extend(body);
        let length =
            self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut out[start..]).ok()?.len();
        out.truncate(start + length);
        Some(())
    }

    /// The plain footer, from the bytes before a file's last eight.
    pub fn open_footer(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        let Some(mut module) = sealed.strip_prefix(CRYPTO_METADATA) else {
            bail!(Unsupported, "encryption with associated data or another algorithm than DuckDB's is not supported");
        };
        let mut footer = Vec::new();
        self.open(&mut module, &mut footer).map(|()| footer).ok_or_else(undecipherable)
    }

    /// Whole pages as plain Parquet. Each header is padded with a field that no reader knows, so
    /// that every page stays at the offset that the footer gives.
    pub fn open_pages(&self, mut sealed: &[u8]) -> Result<Vec<u8>> {
        const PADDING: usize = 2 * OVERHEAD - 3;
        let mut plain = Vec::with_capacity(sealed.len());
        while !sealed.is_empty() {
            self.open(&mut sealed, &mut plain).ok_or_else(undecipherable)?;
            let stop = plain.pop();
            // Binary field 63, and its length.
            plain.extend([0x08, 0x7e, PADDING as u8].into_iter().chain([0; PADDING]).chain(stop));
            self.open(&mut sealed, &mut plain).ok_or_else(undecipherable)?;
        }
        Ok(plain)
    }
}

/// Encrypts one file as it is written, under a key of its own.
pub struct Sealer {
    cipher: Cipher,
    /// For where each page begins or ends in the plain file, where it does in the sealed one.
    offsets: BTreeMap<i64, i64>,
}

impl Sealer {
    pub fn new() -> Result<(Self, FileKey)> {
        Cipher::random().map(|(cipher, key)| (Self { cipher, offsets: BTreeMap::new() }, key))
    }

    /// Seals the file's next bytes: whole pages, and the first time its magic number before them.
    pub fn seal_pages(&mut self, mut plain: &[u8]) -> Result<Vec<u8>> {
        let mut sealed = Vec::with_capacity(plain.len() + 1024);
        if self.offsets.is_empty() && plain.split_off(..MAGIC.len()).is_some() {
            sealed.extend(MAGIC);
            self.offsets.insert(4, 4);
        }
        while !plain.is_empty() {
            let (header, page) =
                take_page(&mut plain).ok_or_else(|| error!(Internal, "a written page is malformed"))?;
            self.cipher.seal(header, &mut sealed)?;
            self.cipher.seal(page, &mut sealed)?;
            let (from, to) = self.offsets.last_key_value().map_or((0, 0), |(from, to)| (*from, *to));
            let length = (header.len() + page.len()) as i64;
            self.offsets.insert(from + length, to + length + 2 * OVERHEAD as i64);
        }
        Ok(sealed)
    }

    /// The end of the file, from the footer of its plain form.
    pub fn seal_footer(&self, plain: ParquetMetaData) -> Result<Vec<u8>> {
        let moved = |offset: i64| {
            self.offsets.get(&offset).copied().ok_or_else(|| error!(Internal, "no page begins at {offset}"))
        };
        let mut footer = plain.into_builder();
        for group in footer.take_row_groups() {
            let start = group.file_offset();
            let mut group = group.into_builder();
            for chunk in group.take_columns() {
                let (start, length) = chunk.byte_range();
                let length = moved((start + length).cast_signed())? - moved(start.cast_signed())?;
                let (data, dictionary) =
                    (moved(chunk.data_page_offset())?, chunk.dictionary_page_offset().map(moved).transpose()?);
                let chunk = chunk.into_builder().set_data_page_offset(data).set_dictionary_page_offset(dictionary);
                group = group.add_column_metadata(chunk.set_total_compressed_size(length).build()?);
            }
            footer = footer.add_row_group(group.set_file_offset(moved(start.unwrap_or(4))?).build()?);
        }
        let (mut encoded, mut sealed) = (Vec::new(), CRYPTO_METADATA.to_vec());
        ParquetMetaDataWriter::new(&mut encoded, &footer.build()).finish()?;
        self.cipher.seal(&encoded[..encoded.len().saturating_sub(8)], &mut sealed)?;
        sealed.extend((sealed.len() as u32).to_le_bytes());
        sealed.extend(MAGIC);
        Ok(sealed)
    }
}

/// Takes a page's header and its contents off the bytes.
pub fn take_page<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    const COMPRESSED_SIZE: u8 = 3;
    let mut rest = *bytes;
    let size = skip_struct(&mut rest, COMPRESSED_SIZE)??;
    bytes.split_off(..bytes.len() - rest.len()).zip(bytes.split_off(..size))
}

/// Passes a struct in Thrift's compact form, of the kinds that a page header has, and gives the
/// number in one of its fields.
fn skip_struct(bytes: &mut &[u8], wanted: u8) -> Option<Option<usize>> {
    let varint = |bytes: &mut &[u8]| {
        let length = 1 + bytes.iter().position(|byte| byte & 0x80 == 0)?;
        Some(bytes.split_off(..length)?.iter().rfold(0, |number: usize, byte| number << 7 | usize::from(byte & 0x7f)))
    };
    let (mut field, mut found) = (0, None);
    loop {
        let head = *bytes.split_off_first()?;
        field += head >> 4;
        match head & 0x0f {
            0 => return Some(found),
            1 | 2 => {}
            4..=6 => found = found.or(Some(varint(bytes)? >> 1).filter(|_| field == wanted)),
            8 => drop(varint(bytes).and_then(|length| bytes.split_off(..length))?),
            12 => drop(skip_struct(bytes, 0)?),
            _ => return None,
        }
    }
}
