-- The state directory's database in format 1, with three jobs that wait, one result that the broker has refused,
-- and one entry of history.
-- Its times lie in the year 2100, so that nothing in it expires.
PRAGMA page_size = 1024;
PRAGMA application_id = 1936485747;
PRAGMA user_version = 1;
CREATE TABLE jobs(number INTEGER PRIMARY KEY, task TEXT NOT NULL, topic TEXT NOT NULL, id TEXT NOT NULL, payload BLOB NOT NULL, item BLOB NOT NULL, clears INTEGER NOT NULL, time_ms INTEGER NOT NULL, boot INTEGER NOT NULL, boot_ms INTEGER NOT NULL, away_ms INTEGER NOT NULL, expiry_ms INTEGER NOT NULL);
CREATE INDEX jobs_by_topic ON jobs(task, topic);
CREATE TABLE deliveries(key INTEGER PRIMARY KEY, digest INTEGER NOT NULL, number INTEGER NOT NULL, id TEXT NOT NULL);
CREATE TABLE history(time_ms INTEGER NOT NULL, until_ms INTEGER NOT NULL, task TEXT NOT NULL, id TEXT NOT NULL, revision TEXT NOT NULL, topic TEXT, input BLOB NOT NULL, item BLOB NOT NULL, kind TEXT NOT NULL, answer BLOB NOT NULL, certainty REAL NOT NULL, doubtful INTEGER NOT NULL);
CREATE TABLE notes(name TEXT PRIMARY KEY, text TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO jobs VALUES(179858800000001, 't', 'in/0', '5a3c1f07-2', CAST('0 hot' AS BLOB), X'', 0, 4102444800000, 4177, 60000, 0, -1);
INSERT INTO jobs VALUES(179858800000002, 't', 'in/1', '5a3c1f07-3', CAST('1 hot' AS BLOB), X'', 0, 4102444801000, 4177, 61000, 0, -1);
INSERT INTO jobs VALUES(179858800000003, 't', 'in/0', '5a3c1f07-4', CAST('2 hot' AS BLOB), X'', 0, 4102444802000, 4177, 62000, 0, -1);
INSERT INTO jobs VALUES(179858800000004, '/results', 'kept/0', '5a3c1f07-5', CAST('high' AS BLOB), CAST('t' || char(0) || 'errors/0' AS BLOB), 1, 4102444803000, 4177, 63000, 0, -1);
INSERT INTO deliveries VALUES(17179869191, 7, 179858800000003, '5a3c1f07-4');
INSERT INTO history VALUES(4102444790000, 4105036790000, 't', '5a3c1f07-1', '3f9a02c47d1e', 'in/0', CAST('pump 7 is hot' AS BLOB), X'', 'json', CAST('{"severity": "high"}' AS BLOB), 0.93, 0);
INSERT INTO notes VALUES('heard', '4177 60000'), ('filters', 'in/+' || char(10));
