; What rustc cannot say on nvptx. The build script links and inlines it.
source_filename = "nvidia"
target triple = "nvptx64-nvidia-cuda"

; A pointer made in Rust is generic, and its loads are slower. Swizzled wgmma operands need the alignment.
@lf_shared_memory = external addrspace(3) global [0 x i8], align 1024

define ptr @lf_shared() alwaysinline nounwind memory(none) {
  ret ptr addrspacecast (ptr addrspace(3) @lf_shared_memory to ptr)
}

define i32 @lf_shared_offset(ptr %generic) alwaysinline nounwind memory(none) {
  %shared = addrspacecast ptr %generic to ptr addrspace(3)
  %offset = ptrtoint ptr addrspace(3) %shared to i32
  ret i32 %offset
}

define ptr @lf_global(i64 %address) alwaysinline nounwind memory(none) {
  %global = inttoptr i64 %address to ptr addrspace(1)
  %generic = addrspacecast ptr addrspace(1) %global to ptr
  ret ptr %generic
}

; rustc refuses <2 x half> arguments, and its inline assembly is not convergent.
define void @lf_mma(ptr %sums, i32 %x0, i32 %x1, i32 %x2, i32 %x3, i32 %y0, i32 %y1,
                    float %c0, float %c1, float %c2, float %c3) alwaysinline convergent nounwind {
  %a0 = bitcast i32 %x0 to <2 x half>
  %a1 = bitcast i32 %x1 to <2 x half>
  %a2 = bitcast i32 %x2 to <2 x half>
  %a3 = bitcast i32 %x3 to <2 x half>
  %b0 = bitcast i32 %y0 to <2 x half>
  %b1 = bitcast i32 %y1 to <2 x half>
  %d = call {float, float, float, float} @llvm.nvvm.mma.m16n8k16.row.col.f32.f32(
      <2 x half> %a0, <2 x half> %a1, <2 x half> %a2, <2 x half> %a3, <2 x half> %b0, <2 x half> %b1,
      float %c0, float %c1, float %c2, float %c3)
  store {float, float, float, float} %d, ptr %sums
  ret void
}
