//! Files outside the lake: importing them, querying them, writing them, and keeping statements from them.

mod confined;
mod copy;
mod csv;
mod folders;
mod import;
mod json;
mod parquet;

use rowlake::{ErrorKind, Import, Imported, Lake};

use crate::support::{Place, Sql, assert_error};

/// A lake, and a folder to put files in.
struct Desk {
    place: Place,
    lake: Lake,
}

impl Desk {
    async fn new() -> Self {
        Self::at(Place::sqlite()).await
    }

    async fn at(place: Place) -> Self {
        Self { lake: place.open().await, place }
    }

    fn path(&self, name: &str) -> String {
        self.place.folder.path().join(name).display().to_string()
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        std::fs::create_dir_all(std::path::Path::new(&path).parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path
    }

    fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Imports into table `t`.
    async fn import(&self, name: &str, bytes: impl AsRef<[u8]>, options: &[(&str, &str)]) -> rowlake::Result<Imported> {
        let options = options.iter().try_fold(Import::default(), |all, (name, value)| all.with_option(name, value))?;
        self.lake.import("t", [self.put(name, bytes)], &options).await
    }

    /// The columns of the new table that a file makes, and then its rows.
    async fn table_of(&self, name: &str, bytes: impl AsRef<[u8]>, options: &[(&str, &str)]) -> Vec<String> {
        self.lake.run("DROP TABLE IF EXISTS t").await;
        let shown = String::from_utf8_lossy(bytes.as_ref()).chars().take(300).collect::<String>();
        self.import(name, bytes, options).await.unwrap_or_else(|error| panic!("{shown:?}: {error}"));
        let columns = self.lake.run("SELECT column_name, data_type FROM information_schema.columns WHERE table_name = 't' ORDER BY ordinal_position").await;
        [vec![columns.join(", ")], self.lake.run("FROM t ORDER BY rowid").await].concat()
    }

    /// The import must fail, and commit nothing.
    async fn refuses(&self, name: &str, bytes: impl AsRef<[u8]>, naming: &str) {
        let before = (self.lake.current_snapshot().await.unwrap(), self.place.objects());
        assert_error(self.import(name, bytes, &[]).await, ErrorKind::Invalid, naming);
        assert_eq!((self.lake.current_snapshot().await.unwrap(), self.place.objects()), before);
    }
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    std::io::Write::write_all(&mut packer, bytes.as_ref()).unwrap();
    packer.finish().unwrap()
}
