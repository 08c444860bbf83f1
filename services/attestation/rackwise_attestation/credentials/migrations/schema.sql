-- Generated from the migrations by `make generate`.
CREATE TABLE barred_members ( "key" VARCHAR NOT NULL, body BLOB NOT NULL, PRIMARY KEY ("key") );
CREATE TABLE credentials ( "key" VARCHAR NOT NULL, body BLOB NOT NULL, PRIMARY KEY ("key") );
CREATE TABLE events ( revision INTEGER NOT NULL, time_ns BIGINT NOT NULL, actor VARCHAR NOT NULL, action VARCHAR NOT NULL, traceparent VARCHAR NOT NULL, removed BOOLEAN NOT NULL, collection VARCHAR NOT NULL, "key" VARCHAR NOT NULL, body BLOB NOT NULL, PRIMARY KEY (revision) );
CREATE TABLE leader ( store_id VARCHAR NOT NULL, epoch BIGINT NOT NULL, revision BIGINT NOT NULL, commits BIGINT DEFAULT '0' NOT NULL, backup_time_ns BIGINT, restore_time_ns BIGINT, PRIMARY KEY (store_id) );
CREATE TABLE refresh_tokens ( "key" VARCHAR NOT NULL, body BLOB NOT NULL, PRIMARY KEY ("key") );
CREATE TABLE runtime_version ( version_num VARCHAR(32) NOT NULL, CONSTRAINT runtime_version_pkc PRIMARY KEY (version_num) );
CREATE TABLE service_version ( version_num VARCHAR(32) NOT NULL, CONSTRAINT service_version_pkc PRIMARY KEY (version_num) );
CREATE TABLE sign_in_settings ( "key" VARCHAR NOT NULL, body BLOB NOT NULL, PRIMARY KEY ("key") );
CREATE INDEX events_by_key ON events (collection, "key", revision);
INSERT INTO runtime_version VALUES ('0003');
INSERT INTO service_version VALUES ('0003');
