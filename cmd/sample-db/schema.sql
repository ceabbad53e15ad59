-- Everything here is made up. The addresses are at domains reserved for examples, the
-- cards are the payment networks' test numbers, and each ID has a birth date in 1900.

-- Nothing spills to a file, and SQLite holds at most 256 MiB.
PRAGMA temp_store = MEMORY;
PRAGMA hard_heap_limit = 268435456;

CREATE TABLE users (
  id INTEGER PRIMARY KEY,
  name TEXT NOT NULL,
  email TEXT,
  phone TEXT,
  id_card TEXT,
  credit_card TEXT,
  city TEXT,
  plan TEXT
);
INSERT INTO users VALUES
  (1, 'Ada Example', 'ada@example.com', '13800138000', '110101190001010014', '4111111111111111', 'Beijing', 'free'),
  (2, 'Bo Sample', 'bo@example.org', '13800138001', '110101190001010022', '5555555555554444', 'Shanghai', 'team'),
  (3, 'Chen Placeholder', 'chen@example.net', '13800138002', '110101190001010030', '378282246310005', 'Shenzhen', 'enterprise'),
  (4, 'Dana Example', 'dana@example.com', '13800138003', '110101190001010049', '4242424242424242', 'Hangzhou', 'free'),
  (5, 'Eli Sample', 'eli@example.org', '13800138004', '110101190001010057', '5105105105105100', 'Beijing', 'team'),
  (6, 'Fang Placeholder', 'fang@example.net', '13800138005', '110101190001010065', '371449635398431', 'Shanghai', 'enterprise'),
  (7, 'Gus Example', 'gus@example.com', '13800138006', '110101190001010073', '4111111111111111', 'Shenzhen', 'free'),
  (8, 'Hui Sample', 'hui@example.org', '13800138007', '110101190001010081', '5555555555554444', 'Hangzhou', 'team'),
  (9, 'Ines Placeholder', 'ines@example.net', '13800138008', '11010119000101009X', '378282246310005', 'Beijing', 'enterprise'),
  (10, 'Jun Example', 'jun@example.com', '13800138009', '110101190001010102', '4242424242424242', 'Shanghai', 'free'),
  (11, 'Kai Sample', 'kai@example.org', '13800138010', '110101190001010110', '5105105105105100', 'Shenzhen', 'team'),
  (12, 'Lin Placeholder', 'lin@example.net', '13800138011', '110101190001010129', '371449635398431', 'Hangzhou', 'enterprise');

-- Dates, amounts and references, none of which is redacted.
CREATE TABLE orders (
  id INTEGER PRIMARY KEY,
  user_id INTEGER,
  item TEXT,
  total REAL,
  placed_at TEXT
);
INSERT INTO orders VALUES
  (1001, 1, 'Standing desk', 429.00, '2026-01-12T09:30:00Z'),
  (1002, 1, 'Desk lamp', 39.50, '2026-02-03T14:05:00Z'),
  (1003, 3, 'Monitor arm', 89.99, '2026-02-17T11:42:00Z'),
  (1004, 6, 'Keyboard', 120.00, '2026-03-08T16:20:00Z'),
  (1005, 9, 'Office chair', 310.25, '2026-03-29T08:15:00Z');

-- Secrets of the kinds that end up in settings tables. None opens anything.
CREATE TABLE integrations (
  name TEXT PRIMARY KEY,
  setting TEXT
);
INSERT INTO integrations VALUES
  ('warehouse', 'jdbc:postgresql://db.example.com:5432/shop?user=report&password=made-up-Pa55'),
  ('cache', 'redis://default:made-up-Pa55@cache.example.com:6379'),
  ('backups', 'AKIAIOSFODNN7EXAMPLE'),
  ('assistant', 'sk-madeUp0123456789abcdefghijklmnop'),
  ('webhook', 'Authorization: Bearer madeUp0123456789abcdefghijklmnop');
