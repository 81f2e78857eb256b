//! The store's format, and what happens when the disk or the process fails.

mod faults;
mod format;
mod survival;

use ctmc::context::Context;
use ctmc::prism::{Constants, compile};
use ctmc::store::Store;

/// Three queues that each work faster while the next is idle.
const QUEUES: &str = "ctmc
const int K;
module first
  a : [0..K];
  [] a<K -> 1+mod(7*a,5)/8 : (a'=a+1);
  [] a>0 -> (b>0 ? 2+mod(a*a,11)/16 : 3) : (a'=a-1);
endmodule
module second = first [a=b, b=c, c=a] endmodule
module third = first [a=c, b=a, c=b] endmodule
label \"idle\" = a+b+c=0;
rewards \"jobs\" true : a+b+c; [] a>0 : 0.5; endrewards
";

fn queues(context: &Context, size: u32) -> Store {
    ctmc::generate::store(context, &compile(context, "queues.sm", QUEUES, &Constants::new().with("K", size)).unwrap())
        .unwrap()
}
