//! Copying a lake's files to or from a backup, with each checked on the way.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};

use crate::catalog::ListedFile;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::format::files::{Object, StoredPath};
use crate::format::ids::FileId;
use crate::storage::Storage;

const COPIERS: usize = 4;
/// How many files an error names.
const NAMED: usize = 20;

/// What a backup's catalog says of its files, by their paths: whose rows each has, and its CRC-32.
pub type Manifest = HashMap<String, (FileId, u32)>;

/// A file of a lake, at one of its places.
pub struct Placed<'a> {
    storage: &'a Storage,
    object: Object,
    /// What a manifest says that it has there.
    checksum: Option<u32>,
}

impl<'a> Placed<'a> {
    pub fn new(storage: &'a Storage, path: StoredPath, file: &ListedFile, manifest: &Manifest) -> Self {
        let checksum = manifest.get(&path.text).filter(|(id, _)| *id == file.data_file).map(|(_, checksum)| *checksum);
        Self { storage, object: Object { path, ..file.object.clone() }, checksum }
    }

    async fn check_bytes(&self) -> Result<()> {
        self.storage.check_bytes(&StoredPath::relative(""), &self.object).await
    }

    fn check_against_manifest(&self, found: u32) -> Result<u32> {
        if self.checksum.is_some_and(|recorded| recorded != found) {
            bail!(Corrupt, "file {} does not match the backup's checksum", self.storage.full_path(&self.object.path));
        }
        Ok(found)
    }

    /// Its CRC-32, if it is whole as far as can be told.
    pub async fn checked(&self) -> Result<u32> {
        if self.checksum.is_none() {
            self.check_bytes().await?;
        }
        self.check_against_manifest(self.storage.locate(&self.object.path)?.checksum(self.object.size).await?)
    }

    /// Gives the CRC-32. A copy of a damaged file is deleted again.
    pub async fn copy_to(&self, copy: &Placed<'_>) -> Result<u32> {
        let (from, to) = (self.storage.locate(&self.object.path)?, copy.storage.locate(&copy.object.path)?);
        let checksum = from.copy_to(self.object.size, &to, copy.folders()).await?;
        match self.check_against_manifest(checksum).and(copy.check_bytes().await) {
            Err(error) if error.kind() == ErrorKind::Corrupt => {
                to.delete().await?;
                self.checked().await?;
                Err(Error::wrap(ErrorKind::Unavailable, error).context("a copy was damaged as it was written"))
            }
            checked => checked.map(|()| checksum),
        }
    }

    fn folders(&self) -> usize {
        self.object.path.text.matches('/').count()
    }

    /// Makes sure that `copy` has this file. Gives its CRC-32, and whether it had to be copied.
    async fn save_as(&self, copy: &Placed<'_>) -> Result<(u32, bool)> {
        let address = copy.storage.locate(&copy.object.path)?;
        let held = if address.exists().await? { unless_damaged(copy.checked().await)?.ok() } else { None };
        let Some(held) = held else { return Ok((self.copy_to(copy).await?, true)) };
        if copy.checksum.is_some() {
            return Ok((held, false));
        }
        // It is of a backup without checksums, or of a try that was cut short.
        match unless_damaged(self.checked().await)? {
            Ok(own) if own != held => Ok((self.copy_to(copy).await?, true)),
            Err(damage) if !self.object.path.is_written_by_a_lake() || self.checksum.is_some() => Err(damage),
            _ => address.sync(copy.folders()).await.map(|()| (held, false)),
        }
    }
}

/// Tells a file that is missing or damaged from a failure to look at it.
pub fn unless_damaged<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::Corrupt => Err(error),
        other => Ok(other),
    }
}

/// What became of all the files of a copy.
#[derive(Default)]
pub struct Copied {
    /// Each with its path there and its CRC-32.
    pub whole: Vec<(StoredPath, u32)>,
    /// How many of those were not there before.
    pub new: u64,
    /// Each with its name.
    pub lost: Vec<(String, Error)>,
}

impl Copied {
    pub async fn of(files: Vec<(Placed<'_>, Placed<'_>)>) -> Result<Self> {
        let save = async |(file, copy): (Placed<'_>, Placed<'_>)| {
            Ok::<_, Error>((unless_damaged(file.save_as(&copy).await)?, copy.object.path))
        };
        let saves: Vec<_> = files.into_iter().map(save).collect();
        let (mut saves, mut copied) = (stream::iter(saves).buffer_unordered(COPIERS), Self::default());
        while let Some((outcome, path)) = saves.try_next().await? {
            match outcome {
                Ok((checksum, is_new)) => {
                    copied.whole.push((path, checksum));
                    copied.new += u64::from(is_new);
                }
                Err(damage) => copied.lost.push((path.file_name().to_owned(), damage)),
            }
        }
        Ok(copied)
    }

    /// Fails unless all are whole. `outcome` says what there is now, and `advice` what to do.
    pub fn check(&self, outcome: &str, advice: &str) -> Result<()> {
        if self.lost.is_empty() {
            return Ok(());
        }
        let (count, all) = (self.lost.len(), self.lost.len() + self.whole.len());
        let mut named: Vec<_> = self.lost.iter().map(|(_, damage)| damage.to_string()).collect();
        named.sort_unstable();
        named.truncate(NAMED);
        let more = if count > NAMED { "\nand others, which `rowlake repair` lists" } else { "" };
        Err(error!(Corrupt, "{outcome} lacks {count} of its {all} files; {advice}\n{}{more}", named.join("\n")))
    }
}
