-- 1,000 products of 20 sellers, and enough sales that ranking them takes a while.

CREATE TABLE products (
    id     bigint PRIMARY KEY,
    seller bigint NOT NULL,
    name   text   NOT NULL,
    cents  bigint NOT NULL CHECK (cents >= 0)
);
CREATE INDEX ON products (seller);

CREATE TABLE sales (
    product bigint      NOT NULL,
    sold_at timestamptz NOT NULL
);

INSERT INTO products
SELECT n, n % 20 + 1, 'Product ' || n, 1000 + n
FROM generate_series(1, 1000) n;

-- The lower a product's number, the more it sells.
INSERT INTO sales
SELECT id, now() - sale * interval '1 second'
FROM products, generate_series(1, 20000 / id) sale;
