"""Operations on arrays, and the protocol by which the driver applies them to datasets."""
