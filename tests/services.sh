# shellcheck shell=bash
# Starts what the tests and benchmarks need, and stops it when the calling script ends.
# Source it from the top of the repository.

cache="${XDG_CACHE_HOME:-$HOME/.cache}/rowlake"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$cache/target}"
# One build of the extension module then serves every interpreter, whichever is on the PATH.
export PYO3_BUILD_EXTENSION_MODULE=1 PYO3_NO_PYTHON=1
scratch="$(mktemp -d)"
postgres_bin=""
pgbouncer=""
s3_server=""
s3_command=()

# Takes an optimization level for Rowlake's own code, which gets every check of a debug build, and then a cargo command.
# The dependencies are those of a release with all features, so that tests and benchmarks share one build of them.
checked_cargo() {
    local setting settings=()
    for setting in "opt-level=$1" debug-assertions=true overflow-checks=true strip=false codegen-units=256; do
        settings+=(--config "profile.release.package.rowlake.$setting" --config "profile.release.package.rowlake-python.$setting")
    done
    cargo "$2" --locked --release --all-features "${settings[@]}" "${@:3}"
}

# PostgreSQL refuses to run as root.
as_postgres() {
    if [ "$(id -u)" = 0 ]; then (cd / && runuser -u postgres -- "$@"); else "$@"; fi
}

stop_services() {
    if [ -n "$pgbouncer" ]; then kill -9 "$(cat "$pgbouncer")" || true; fi
    if [ -f "$scratch/postgres/data/postmaster.pid" ]; then crash_postgres; fi
    if [ -n "$s3_server" ]; then crash_s3; fi
    rm -rf "$scratch"
}
trap stop_services EXIT

# Prints so many different free loopback ports.
free_ports() {
    python3 -c 'import socket, sys
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
print(*(server.getsockname()[1] for server in held))' "$1"
}

find_postgres() {
    local initdb
    initdb="$(find /usr/lib/postgresql -name initdb 2>/dev/null | sort -V | tail -n 1)"
    [ -n "$initdb" ] || initdb="$(command -v initdb)" || return 1
    postgres_bin="$(dirname "$initdb")"
}

# Sets ROWLAKE_TEST_POSTGRES to the URL of a new server on a free loopback port, unless it is set
# already, and ROWLAKE_TEST_POSTGRES_CA to the certificate that signed the server's.
start_postgres() {
    [ -z "${ROWLAKE_TEST_POSTGRES:-}" ] || return 0
    if ! find_postgres; then
        [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null || return 1
        apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq postgresql openssl || return 1
        find_postgres || return 1
    fi
    local home="$scratch/postgres" port
    port="$(free_ports 1)" || return 1
    mkdir "$home" && echo "test-password" >"$home/password" || return 1
    local key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes)
    openssl req -x509 "${key[@]}" -subj /CN=test-ca -keyout "$home/ca.key" -out "$scratch/ca.crt" 2>/dev/null &&
        openssl req "${key[@]}" -subj /CN=localhost -keyout "$home/server.key" 2>/dev/null |
        openssl x509 -req -CA "$scratch/ca.crt" -CAkey "$home/ca.key" -set_serial 1 -out "$home/server.crt" \
            -extfile <(echo "subjectAltName=DNS:localhost") 2>/dev/null || return 1
    chmod 600 "$home/server.key"
    if [ "$(id -u)" = 0 ]; then chmod 755 "$scratch" && chown -R postgres "$home" || return 1; fi
    as_postgres "$postgres_bin/initdb" -D "$home/data" -U rowlake --pwfile "$home/password" -A scram-sha-256 \
        -E UTF8 --no-locale --no-sync >/dev/null || return 1
    as_postgres "$postgres_bin/pg_ctl" -D "$home/data" -l "$home/log" -w start -o "-p $port -k $home \
        -c listen_addresses=127.0.0.1 -c max_connections=300 \
        -c ssl=on -c ssl_cert_file=$home/server.crt -c ssl_key_file=$home/server.key" >/dev/null || return 1
    export ROWLAKE_TEST_POSTGRES="postgres://rowlake:test-password@127.0.0.1:$port/postgres"
    export ROWLAKE_TEST_POSTGRES_CA="$scratch/ca.crt"
}

# Stops that server without a checkpoint, so that it has to recover.
crash_postgres() {
    as_postgres "$postgres_bin/pg_ctl" -D "$scratch/postgres/data" -m immediate stop >/dev/null
}

resume_postgres() {
    as_postgres "$postgres_bin/pg_ctl" -D "$scratch/postgres/data" -l "$scratch/postgres/log" -w restart &>/dev/null
}

# Sets ROWLAKE_TEST_PGBOUNCER to the URL of a pooler before that server. Its databases are `session` and `transaction`.
start_pgbouncer() {
    [ -n "${ROWLAKE_TEST_POSTGRES_CA:-}" ] || return 1
    local home="$scratch/postgres" program port mode server="${ROWLAKE_TEST_POSTGRES##*:}"
    PATH="$PATH:/usr/sbin" command -v pgbouncer >/dev/null ||
        { [ "$(id -u)" = 0 ] && apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq pgbouncer; } || return 1
    program="$(PATH="$PATH:/usr/sbin" command -v pgbouncer)" && port="$(free_ports 1)" || return 1
    echo '"rowlake" "test-password"' >"$home/users"
    {
        echo "[databases]"
        for mode in session transaction; do echo "$mode = host=127.0.0.1 port=${server%/*} dbname=postgres pool_mode=$mode"; done
        printf '%s\n' "[pgbouncer]" listen_addr=127.0.0.1 "listen_port=$port" unix_socket_dir= auth_type=scram-sha-256 \
            "auth_file=$home/users" "logfile=$home/pgbouncer.log" "pidfile=$home/pgbouncer.pid" default_pool_size=50
    } >"$home/pgbouncer.ini"
    as_postgres "$program" -q -d "$home/pgbouncer.ini" || return 1
    pgbouncer="$home/pgbouncer.pid"
    export ROWLAKE_TEST_PGBOUNCER="postgres://rowlake:test-password@127.0.0.1:$port"
}

# Starts SeaweedFS on free loopback ports, points the AWS variables at it, and sets ROWLAKE_TEST_S3 to
# the URL of a bucket. The caller's own AWS variables are dropped, so that no test can reach an account.
start_s3() {
    unset ROWLAKE_TEST_S3 ROWLAKE_INSTANCE_CREDENTIALS "${!AWS_@}"
    local weed home="$scratch/s3" ports part port=0 flags=()
    weed="$(command -v weed)" || weed="$cache/seaweedfs/bin/weed"
    [ -x "$weed" ] || micromamba create -y -q -p "$cache/seaweedfs" -c conda-forge seaweedfs >/dev/null || return 1
    mkdir "$home" && read -ra ports < <(free_ports 8) || return 1
    for part in s3 master volume filer; do
        flags+=("-$part.port=${ports[port++]}" "-$part.port.grpc=${ports[port++]}")
    done
    export AWS_ACCESS_KEY_ID=test-key AWS_SECRET_ACCESS_KEY=test-secret AWS_ENDPOINT_URL="http://127.0.0.1:${ports[0]}"
    s3_command=("$weed" server -dir="$home" -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 "${flags[@]}" -s3.port.iceberg=0
        -master.volumeSizeLimitMB=64 -volume.max=100)
    resume_s3
}

crash_s3() {
    { kill -9 "$s3_server" && wait "$s3_server" || true; } 2>/dev/null
    s3_server=""
}

resume_s3() {
    "${s3_command[@]}" >"$scratch/s3/log" 2>&1 &
    s3_server=$!
    local put=(curl -sf -o /dev/null -m 10 --noproxy '*' -X PUT --aws-sigv4 aws:amz:us-east-1:s3
        -u test-key:test-secret -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD')
    for _ in $(seq 120); do
        "${put[@]}" "$AWS_ENDPOINT_URL/lakes" || true
        if "${put[@]}" -d ready "$AWS_ENDPOINT_URL/lakes/ready"; then
            export ROWLAKE_TEST_S3=s3://lakes
            return 0
        fi
        sleep 0.5
    done
    tail "$scratch/s3/log" >&2
    return 1
}

install_strace() {
    command -v strace >/dev/null ||
        { [ "$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq strace; } || return 1
    strace -z -o /dev/null true
}

# Sets ROWLAKE_TEST_PYTHON to an interpreter that has the requirements.txt of tests/, or of the given folder, installed.
install_python_packages() {
    local venv="$cache/venv" folder="${1:-tests}" wanted
    wanted="$(cat tests/requirements.txt "$folder/requirements.txt")"
    if [ "$wanted" != "$(cat "$venv/installed-$folder" 2>/dev/null)" ]; then
        python3 -m venv "$venv" && "$venv/bin/pip" install -q -r "$folder/requirements.txt" >&2 || return 1
        echo "$wanted" >"$venv/installed-$folder"
    fi
    export ROWLAKE_TEST_PYTHON="$venv/bin/python"
}

# Takes a level of compression, and a cargo command that builds. Makes the Python package's wheel of what that builds, and installs
# it in a new environment over ROWLAKE_TEST_PYTHON's. Sets ROWLAKE_WHEEL to the wheel, and ROWLAKE_WHEEL_PYTHON to the interpreter.
#
# Maturin's own cargo command leaves out the tests' dependencies. That changes the features of crates under DataFusion, and so
# would compile it all again. So the extension module is built beside an example, and maturin is given that build's report.
install_wheel() {
    local home="$scratch/wheel" site='import sysconfig; print(sysconfig.get_path("purelib"))'
    mkdir "$home" && "${@:2}" --workspace --lib --example mirror --message-format json-render-diagnostics >"$home/report" || return 1
    printf '%s\n' '#!/bin/sh' "[ \"\$1\" != rustc ] || exec cat '$home/report'" 'exec cargo "$@"' >"$home/cargo"
    chmod +x "$home/cargo"
    CARGO="$home/cargo" "$cache/venv/bin/maturin" build --quiet --manifest-path python/Cargo.toml --out "$home" \
        --interpreter "$ROWLAKE_TEST_PYTHON" --auditwheel skip --compression-level "$1" || return 1
    ROWLAKE_WHEEL="$(echo "$home"/*.whl)" ROWLAKE_WHEEL_PYTHON="$home/venv/bin/python"
    export ROWLAKE_WHEEL ROWLAKE_WHEEL_PYTHON
    "$ROWLAKE_TEST_PYTHON" -m venv --without-pip "$home/venv" &&
        "$ROWLAKE_TEST_PYTHON" -m pip --python "$ROWLAKE_WHEEL_PYTHON" install -q --no-index "$ROWLAKE_WHEEL" &&
        "$ROWLAKE_TEST_PYTHON" -c "$site" >"$("$ROWLAKE_WHEEL_PYTHON" -c "$site")/tests.pth"
}
