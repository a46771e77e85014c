-- 1,000 products, and enough sales that ranking them takes a while.

CREATE TABLE products (
    id   bigint PRIMARY KEY,
    name text   NOT NULL
);

CREATE TABLE prices (
    product bigint PRIMARY KEY REFERENCES products,
    cents   bigint NOT NULL CHECK (cents >= 0)
);

CREATE TABLE sales (
    product bigint      NOT NULL,
    sold_at timestamptz NOT NULL
);

INSERT INTO products SELECT n, 'Product ' || n FROM generate_series(1, 1000) n;
INSERT INTO prices SELECT id, 1000 + id FROM products;

-- The lower a product's number, the more it sells.
INSERT INTO sales
SELECT id, now() - sale * interval '1 second'
FROM products, generate_series(1, 20000 / id) sale;
