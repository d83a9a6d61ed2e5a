import { testStorm } from "./storm.ts";

testStorm("quorum");
