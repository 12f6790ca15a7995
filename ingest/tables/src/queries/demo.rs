//! What `snowsink demo` shows of its tables.

const TABLES: [&str; 4] = ["CUSTOMERS", "ORDERS", "ORDER_ITEMS", "PAGE_VIEWS"];
const BUSY_ORDERS: &str = "SELECT ID FROM ORDERS_APPEND GROUP BY ID ORDER BY COUNT(*) DESC, ID LIMIT 3";

/// Each query with its title.
pub fn views() -> [(&'static str, String); 3] {
    let counts = TABLES.map(|table| {
        format!(
            "SELECT '{table}' AS NAME, (SELECT COUNT(*) FROM {table}_APPEND) AS CHANGELOG_ROWS, \
             (SELECT COUNT(*) FROM {table}) AS CURRENT_ROWS"
        )
    });
    let columns = "ID, STATUS, TOTAL";
    [
        ("Each source table became a changelog and a current-state table:", counts.join(" UNION ALL ")),
        (
            "The changelog ORDERS_APPEND, for the three orders that changed most:",
            format!(
                "SELECT __OP, {columns}, __PARTITION, __OFFSET FROM ORDERS_APPEND WHERE ID IN ({BUSY_ORDERS}) ORDER BY ID, __OFFSET"
            ),
        ),
        (
            "The current state in ORDERS, for the same orders:",
            format!("SELECT {columns} FROM ORDERS WHERE ID IN ({BUSY_ORDERS}) ORDER BY ID"),
        ),
    ]
}
