BEGIN TRANSACTION;
CREATE TABLE charges (
    ticket TEXT PRIMARY KEY,
    counter TEXT NOT NULL REFERENCES counters ON DELETE CASCADE,
    charged_at REAL NOT NULL,
    units TEXT NOT NULL
);
INSERT INTO "charges" VALUES('one','limit:d2c6c716304aa94405419de8842f66a0b0ae2ca8676c3f031b92d720eafbd353',1000.0,'1000000000000000000');
INSERT INTO "charges" VALUES('amount','limit:d2c6c716304aa94405419de8842f66a0b0ae2ca8676c3f031b92d720eafbd353',1000.0,'2500000000000000000');
CREATE TABLE counters (name TEXT PRIMARY KEY, total TEXT NOT NULL, expires_at REAL NOT NULL);
INSERT INTO "counters" VALUES('limit:d2c6c716304aa94405419de8842f66a0b0ae2ca8676c3f031b92d720eafbd353','3500000000000000000',4600.0);
CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires_at REAL NOT NULL);
INSERT INTO "entries" VALUES('key',X'76616C7565',4600.0);
CREATE TABLE leases (name TEXT, member TEXT, expires_at REAL NOT NULL, PRIMARY KEY (name, member));
INSERT INTO "leases" VALUES('group','member',4600.0);
CREATE INDEX charges_by_age ON charges (counter, charged_at);
CREATE INDEX counters_by_expiry ON counters (expires_at);
CREATE INDEX entries_by_expiry ON entries (expires_at);
COMMIT;
