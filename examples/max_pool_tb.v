// 2x2 max pooling of int8 in NHCWB16, one 128-bit word of 16 channels at a time. max_pool.json describes the tensors.
// It reads DIR/input.hex and writes DIR/actual.hex, where DIR comes from +dir=DIR.

module max16 (input [127:0] a, b, output [127:0] larger);
  genvar lane;
  for (lane = 0; lane < 16; lane = lane + 1) begin : lanes
    wire signed [7:0] x = a[8*lane+:8], y = b[8*lane+:8];
    assign larger[8*lane+:8] = x > y ? x : y;
  end
endmodule

module max_pool_tb;
  localparam HEIGHT = 4, BLOCKS = 2, WIDTH = 6, ROW = BLOCKS * WIDTH;

  reg [127:0] source[0:HEIGHT*ROW-1], result[0:HEIGHT*ROW/4-1];
  reg [127:0] top_left, top_right, bottom_left, bottom_right;
  wire [127:0] top, bottom, largest;
  max16 upper (top_left, top_right, top), lower (bottom_left, bottom_right, bottom), both (top, bottom, largest);

  string dir;
  integer row, at;
  initial begin
    if (!$value$plusargs("dir=%s", dir)) $fatal(1, "give the case's folder as +dir=DIR");
    $readmemh({dir, "/input.hex"}, source);
    for (row = 0; row < HEIGHT; row = row + 2)
      for (at = 0; at < ROW; at = at + 2) begin
        {top_left, top_right} = {source[row*ROW+at], source[row*ROW+at+1]};
        {bottom_left, bottom_right} = {source[(row+1)*ROW+at], source[(row+1)*ROW+at+1]};
        #1 result[row*ROW/4+at/2] = largest;
      end
    $writememh({dir, "/actual.hex"}, result);
  end
endmodule
