// The tools of the server `orders`. They check nothing: authz has held their arguments to the schema and the policy.
import { appendFile } from "node:fs/promises";

const ORDERS = new Map([
  ["O-1", { customer: "C-1001", item: "Lamp" }],
  ["O-2", { customer: "C-1002", item: "Chair" }],
]);

const object = (properties) => ({ type: "object", properties, required: Object.keys(properties) });

function orderOf(id) {
  if (!ORDERS.has(id)) throw new Error("There is no such order.");
  return ORDERS.get(id);
}

export const SERVER = "orders";

export const TOOLS = [
  {
    definition: {
      name: "read_order",
      description: "Read an order.",
      inputSchema: object({ order: { type: "string" } }),
      annotations: { readOnlyHint: true },
    },
    run: async ({ order }) => ({ order, ...orderOf(order) }),
  },
  {
    definition: {
      name: "refund",
      description: "Refund a part of an order.",
      inputSchema: object({ order: { type: "string" }, amount: { type: "integer" } }),
    },
    run: async ({ order, amount }) => {
      const refund = { order, customer: orderOf(order).customer, amount };
      await appendFile("refunds.jsonl", `${JSON.stringify(refund)}\n`);
      return refund;
    },
  },
];

// What conditions read as `resource`. The arguments are unchecked here. A missing order gets blank facts,
// so that its denial reads like that of someone else's.
export const factsOf = ({ order }) => ({ customer: ORDERS.get(order)?.customer ?? "" });
