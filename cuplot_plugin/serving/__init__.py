"""What `adapt()` puts round a method: a lock, rollback, input checks, export and unwrap."""
