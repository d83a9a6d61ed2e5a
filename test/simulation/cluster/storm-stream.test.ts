import { testStreamStorm } from "./storm.ts";

testStreamStorm();
