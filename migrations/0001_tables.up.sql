UPDATE postern_store.schema_migrations SET dirty = false;
