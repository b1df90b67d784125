import { serve, skill } from "fondaco";
import { z } from "zod";

const drink = z.string().refine((name) => name === "tea", "not on the menu");
const input = z.object({ drink, cups: z.int().default(1) });
const output = z.object({ cents: z.int() });

serve({ quote: skill({ input, output }, (order) => ({ cents: 350 * order.cups })) });
