-- Run once on the primary, as postgres. See docs/cluster.md.
CREATE ROLE postern LOGIN PASSWORD 'CHANGE-ME-postern';
CREATE DATABASE postern OWNER postern;

-- A gateway can be cut off halfway through a request or a response. These free its locks within 5 s.
ALTER ROLE postern SET tcp_keepalives_idle = 2;
ALTER ROLE postern SET tcp_keepalives_interval = 1;
ALTER ROLE postern SET tcp_user_timeout = 5000;
