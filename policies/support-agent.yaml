# An example: a shop's support agent, which talks to one signed-in customer and can move money.
# The tutorial builds it step by step. Copy it and put in your own tools.
#
# Each caller's JWT or key must carry the claims `customer` and `email`, and the config must have a service
# named `shop`. `callgate demo --shop 8490` serves an example.
version: 1
default: deny
on_deny: retry # given the reason, the model can correct the call or tell the customer

redact: ['\b\d{3}-\d{2}-\d{4}\b'] # US social security numbers

lookups:
  get_order: {service: shop, get: "/orders/{id}"}
let:
  order: get_order(args.order)

rules:
  - id: look-up
    allow: [lookup_order, read_ticket]
    only_if: {".": {schema: declared}}

  - id: own-orders
    allow: refund
    require:
      - condition: order != null && order.customer == caller.claims.customer
        message: This customer has no such order.
      - condition: args.amount <= order.total
        message: Refund at most {{ order.total }}.
  - id: daily-refunds
    allow: refund
    only_if: {amount: {at_least: 0, at_most: 100}}
    limit: {sum: args.amount, at_most: 250, per: day, by: caller.claims.customer}
    otherwise: ask
    approvers: {role: finance}
  - id: one-refund-an-order
    allow: refund
    limit: {at_most: 1, per: 52 weeks, by: args.order}
    otherwise: ask
    approvers: {role: finance}

  - id: own-address
    allow: send_email
    only_if:
      - args.to == caller.claims.email
      - ".": {schema: {properties: {to: {}, subject: {}, body: {}}, additionalProperties: false}}

  - id: staff-reports
    allow: run_sql
    who: {role: staff} # a query can reach any customer's rows
    only_if:
      sql: {read_only_sql: {dialect: postgres, tables: [orders, customers], hidden_columns: [customers.ssn]}}
    reason: Only read the tables orders and customers. Name the columns, and leave out ssn.

tests:
  - {call: lookup_order, with: {id: A1}, tools: &tools {lookup_order: {required: [id]}}, expect: allow}
  - {call: lookup_order, with: {order: A1}, tools: *tools, expect: deny}
  - {name: not offered, call: read_ticket, with: {id: T1}, tools: *tools, expect: deny}

  - call: refund
    with: {order: A1, amount: 40}
    as: &ann {user: ann, claims: {customer: c-ann, email: ann@a.example}}
    lookups: &orders
      - {lookup: get_order, with: {id: A1}, result: {customer: c-ann, total: 40}}
      - {lookup: get_order, with: {id: A2}, result: {customer: c-ann, total: 900}}
      - {lookup: get_order, with: {id: B1}, result: {customer: c-bob, total: 40}}
      - {lookup: get_order, with: {id: A3}, result: null}
    expect: allow
  - {name: more than was paid, call: refund, with: {order: A1, amount: 99}, as: *ann, lookups: *orders, expect: deny}
  - {name: Bob's order, call: refund, with: {order: B1, amount: 9}, as: *ann, lookups: *orders, expect: deny}
  - {name: no such order, call: refund, with: {order: A3, amount: 9}, as: *ann, lookups: *orders, expect: deny}
  - {name: large refund, call: refund, with: {order: A2, amount: 800}, as: *ann, lookups: *orders, expect: ask}

  - {call: send_email, with: {to: ann@a.example, body: Done.}, as: *ann, expect: allow}
  - {call: send_email, with: {to: bob@a.example, body: Done.}, as: *ann, expect: deny}
  - {call: send_email, with: {to: ann@a.example, bcc: bob@a.example}, as: *ann, expect: deny}

  - {call: run_sql, with: {sql: SELECT name FROM customers}, as: &staff {roles: [staff]}, expect: allow}
  - {call: run_sql, with: {sql: SELECT * FROM customers}, as: *staff, expect: deny}
  - {call: run_sql, with: {sql: SELECT password FROM accounts}, as: *staff, expect: deny}
  - {call: run_sql, with: {sql: SELECT name FROM customers}, as: *ann, expect: deny}
