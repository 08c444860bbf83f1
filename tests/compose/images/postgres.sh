# Reads the three variables that compose.yaml gives PostgreSQL's image, and asks every client for the password.
set -eu
export PGDATA=/var/lib/postgresql/data PATH="$(echo /usr/lib/postgresql/*/bin):$PATH"
as_postgres="setpriv --reuid postgres --regid postgres --init-groups"
if [ ! -e $PGDATA/PG_VERSION ]; then
    install --owner postgres --mode 600 "$POSTGRES_PASSWORD_FILE" /tmp/password
    $as_postgres initdb --username "$POSTGRES_USER" --pwfile /tmp/password --auth scram-sha-256 --encoding UTF8
    echo "CREATE DATABASE $POSTGRES_DB" | $as_postgres postgres --single postgres
    echo "host all all all scram-sha-256" >> $PGDATA/pg_hba.conf
fi
exec $as_postgres postgres -c listen_addresses='*'
