; What rustc cannot say on amdgcn. The build script links and inlines it.
source_filename = "amd"
target triple = "amdgcn-amd-amdhsa"

; A pointer made in Rust is flat, and its loads are slower.
@lf_shared_memory = external addrspace(3) global [0 x i8], align 16

define hidden ptr @lf_shared() alwaysinline nounwind memory(none) {
  ret ptr addrspacecast (ptr addrspace(3) @lf_shared_memory to ptr)
}

define hidden ptr @lf_global(i64 %address) alwaysinline nounwind memory(none) {
  %global = inttoptr i64 %address to ptr addrspace(1)
  %generic = addrspacecast ptr addrspace(1) %global to ptr
  ret ptr %generic
}

define hidden ptr @lf_parameter() alwaysinline nounwind memory(none) {
  %constant = call align 16 ptr addrspace(4) @llvm.amdgcn.kernarg.segment.ptr()
  %generic = addrspacecast ptr addrspace(4) %constant to ptr
  ret ptr %generic
}

; Rust's fences and atomics reach the whole system, which flushes every cache.
define hidden void @lf_barrier() alwaysinline convergent nounwind {
  fence syncscope("workgroup") release
  call void @llvm.amdgcn.s.barrier()
  fence syncscope("workgroup") acquire
  ret void
}

; LLVM leaves a volatile load flat unless it is told the memory.
define hidden void @lf_reload(ptr %words, ptr %from) alwaysinline nounwind {
  %shared = addrspacecast ptr %from to ptr addrspace(3)
  %vector = load volatile <4 x i32>, ptr addrspace(3) %shared, align 16
  store <4 x i32> %vector, ptr %words, align 4
  ret void
}

; Rust has no non-temporal load.
define hidden void @lf_load_once(ptr %words, ptr %from) alwaysinline nounwind {
  %vector = load <4 x i32>, ptr %from, align 16, !nontemporal !{i32 1}, !invariant.load !{}
  store <4 x i32> %vector, ptr %words, align 4
  ret void
}

; rustc has no inline assembly here.
define hidden void @lf_pin(ptr %sums) alwaysinline nounwind {
  %before = load <8 x float>, ptr %sums, align 4
  %after = call <8 x float> asm sideeffect "", "=v,0"(<8 x float> %before)
  store <8 x float> %after, ptr %sums, align 4
  ret void
}
