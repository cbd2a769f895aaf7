!> One time step of du = G u dt + dW, in variables scaled so that the noise has unit variance.
module spde_step
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_stencil, only: stencil, add_product
   implicit none (type, external)
   private
   public :: take_step

contains

   !> next = sum over m <= order of M**m / m! (u + eta_m), by Horner's rule, where M = G dt and
   !> eta_m = sum over d of weights(d, m) z(:, d) stands for the integral of (1 - s/dt)**m dW(s).
   !> Order 1 is next = u + M u + z(:, 1): Euler, or an exact diagonal step, according to M.
   !> `stages` is scratch space with a finite halo.
   pure subroutine take_step(matrix, order, draws, weights, z, u, next, stages)
      type(stencil), intent(in) :: matrix
      integer(int64), intent(in) :: order, draws
      real(real64), intent(in) :: weights(draws, 0:order), z(matrix%n, draws)
      real(real64), intent(in) :: u(1 - matrix%halo:matrix%n + matrix%halo)
      real(real64), intent(out) :: next(matrix%n)
      real(real64), intent(inout) :: stages(1 - matrix%halo:matrix%n + matrix%halo, 0:2)
      integer(int64), parameter :: eta = 2
      integer(int64) :: m, n

      n = matrix%n
      if (order == 1) then
         call add_product(matrix, 1.0_real64, u, u(1:n), z(:, 1), next)
         return
      end if
      call combine(weights(:, order), stages(1:n, eta))
      stages(1:n, mod(order, 2_int64)) = u(1:n) + stages(1:n, eta)
      do m = order - 1, 1, -1
         call combine(weights(:, m), stages(1:n, eta))
         call add_product(matrix, 1/real(m + 1, real64), stages(:, mod(m + 1, 2_int64)), u(1:n), &
                          stages(1:n, eta), stages(1:n, mod(m, 2_int64)))
      end do
      call add_product(matrix, 1.0_real64, stages(:, 1), u(1:n), z(:, 1), next)
   contains
      pure subroutine combine(factors, total)
         real(real64), intent(in) :: factors(draws)
         real(real64), intent(out) :: total(n)
         integer(int64) :: draw

         total = factors(1)*z(:, 1)
         do draw = 2, draws
            total = total + factors(draw)*z(:, draw)
         end do
      end subroutine combine
   end subroutine take_step

end module spde_step
