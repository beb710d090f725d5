-- The second value if the test is true, and else the third.
if(test, value, otherwise) = CASE WHEN test THEN value ELSE otherwise END

-- The name of a value's type.
typeof(value) = binder

-- Fails the statement with this message.
error(message VARCHAR) = binder

-- A random UUID.
gen_random_uuid, uuidv4() = uuid()::UUID

-- A setting of the session, such as `'TimeZone'`.
current_setting(name VARCHAR) = session

-- The value that `SET VARIABLE` gave a name, or NULL.
getvariable(name VARCHAR) = session

-- The session's schema, and the name of the lake.
current_schema() = session
current_database() = session

-- A sequence's next number, and the last that this session drew.
nextval(sequence VARCHAR) = session
currval(sequence VARCHAR) = session
