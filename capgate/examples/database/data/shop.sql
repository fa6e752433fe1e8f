CREATE TABLE orders (id INTEGER PRIMARY KEY, product TEXT NOT NULL, cents INTEGER NOT NULL);
INSERT INTO orders VALUES (1, 'Kettle', 3900), (2, 'Teapot', 2400), (3, 'Kettle', 3900);
