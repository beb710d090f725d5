//! Disks that are shared, and links that are slow.

use std::process::Command;

use crate::support::{Place, Sql, assert_sound};

#[cfg(feature = "s3")]
#[tokio::test]
#[ignore = "needs an S3 server: use tests/run"]
async fn an_upload_that_moves_slowly_succeeds() {
    use std::io::{Read, Write, copy};
    use std::net::{TcpListener, TcpStream};

    let (place, listener) = (Place::sqlite().on_s3(), TcpListener::bind("127.0.0.1:0").unwrap());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let server = crate::support::variable("AWS_ENDPOINT_URL").replace("http://", "");
    // At most 100 kB a second go up, so the file's one request takes longer than a stalled one is given.
    let relay = move |mut client: TcpStream| {
        let (mut server, mut piece) = (TcpStream::connect(&server).unwrap(), [0; 10_000]);
        let (mut answers, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
        std::thread::spawn(move || copy(&mut answers, &mut back));
        std::thread::spawn(move || {
            while let Ok(bytes @ 1..) = client.read(&mut piece)
                && server.write_all(&piece[..bytes]).is_ok()
            {
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
        });
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(relay));
    let lake = place.with("CREATE TABLE t (x DOUBLE)").await;
    let mut insert = crate::cli::rowlake(&place);
    let output = insert
        .env("AWS_ENDPOINT_URL", endpoint)
        .args(["sql", "INSERT INTO t SELECT random() FROM range(450000)"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(lake.one("SELECT rows, files, bytes > 3300000 FROM table_status('t')").await, "450000 1 true");
    assert_sound(&lake).await;
}

#[cfg(unix)]
#[tokio::test]
#[ignore = "needs root, to run as another user: use tests/run"]
async fn another_user_checkpoints_beside_a_folder_that_it_cannot_read() {
    use std::os::unix::fs::DirBuilderExt;
    use std::os::unix::process::CommandExt;

    let place = Place::sqlite();
    place.with("CREATE TABLE t AS FROM range(50)").await.close().await.unwrap();
    assert!(Command::new("chown").args(["-R", "65534"]).arg(place.folder.path()).status().unwrap().success());
    std::fs::DirBuilder::new().mode(0o700).create(place.data_path().join("lost+found")).unwrap();
    let mut checkpoint = Command::new("/proc/self/fd/0");
    checkpoint
        .args(["--lake", &place.catalog, "sql", "CHECKPOINT"])
        .stdin(std::fs::File::open(env!("CARGO_BIN_EXE_rowlake")).unwrap());
    let output = checkpoint.uid(65534).gid(65534).current_dir("/").output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
