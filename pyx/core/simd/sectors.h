/* The two ways to name a sector of the A64FX's caches: Fujitsu's pragmas, and the top byte of an address. */

#ifdef __FUJITSU /* trad mode */
#define HAS_SECTOR_PRAGMAS 1
#define PRAGMA(...) _Pragma(#__VA_ARGS__)
/* benchmarks/cache_model.py chose the ways. Dividing L1 only added to its traffic. */
#define begin_sectors(...) \
    PRAGMA(statement scache_isolate_way L2=11) PRAGMA(statement scache_isolate_assign __VA_ARGS__)
#define end_sectors() PRAGMA(statement end_scache_isolate_assign) PRAGMA(statement end_scache_isolate_way)
#else
#define HAS_SECTOR_PRAGMAS 0
#define begin_sectors(...)
#define end_sectors()
#endif

#ifdef __aarch64__ /* loads and stores ignore the top byte */
#define in_sector(address, sector) ((real *)((uintptr_t)(address) | (uintptr_t)(sector) << 56))
#else
#define in_sector(address, sector) ((void)(sector), (real *)(address))
#endif
