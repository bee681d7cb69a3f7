CREATE TABLE orders (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer  text NOT NULL,
    cents     integer NOT NULL
);

-- No unique key on order_id is needed: postern.ack lets only one invoice commit.
CREATE TABLE invoices (
    order_id  bigint NOT NULL REFERENCES orders,
    cents     integer NOT NULL
);

-- The event commits or rolls back with the order. group_id keeps each customer's
-- events in order.
CREATE FUNCTION announce_order() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM postern.send('topics/orders', json_build_object(
        'type', 'order.placed',
        'group_id', NEW.customer,
        'properties', json_build_object('cents', NEW.cents),
        'body', NEW));
    RETURN NULL;
END $$;

CREATE TRIGGER announce_order AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION announce_order();
